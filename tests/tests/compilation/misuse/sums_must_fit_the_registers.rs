use tilewright_dsl::prelude::*;

gemm! {
    Product {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [{ shape: [256, 256] }],
    }
}

fn main() {}
