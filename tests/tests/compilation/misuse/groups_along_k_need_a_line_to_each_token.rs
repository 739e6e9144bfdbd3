use tilewright_dsl::prelude::*;

grouped_gemm! {
    Product {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, ColMajor)],
        groups: [K],
        tiles: [{ shape: [128, 128] }],
    }
}

fn main() {}
