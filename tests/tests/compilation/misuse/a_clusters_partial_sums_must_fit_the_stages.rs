use tilewright_dsl::prelude::*;

gemm! {
    Product {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [{ shape: [128, 256], stages: 2, split_k: Cluster }],
    }
}

fn main() {}
