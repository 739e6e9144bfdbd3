use tilewright_dsl::prelude::*;

gemm! {
    Product {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [{ shape: [128, 64], cluster: [2, 1], split_k: Cluster }],
    }
}

fn main() {}
