use tilewright_dsl::prelude::*;

gemm! {
    Product {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [{ shape: [96, 128] }],
    }
}

fn main() {}
