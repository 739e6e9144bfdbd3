use tilewright_dsl::prelude::*;

grouped_gemm! {
    Product {
        inputs: [(bf16, bf16)],
        layouts: [(ColMajor, RowMajor)],
        groups: [M, K],
        tiles: [{ shape: [128, 128] }],
    }
}

fn main() {}
