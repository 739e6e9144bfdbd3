use tilewright_dsl::prelude::*;

gemm! {
    Product {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [{ shape: [128, 128], cluster: [3, 1] }],
    }
}

fn main() {}
