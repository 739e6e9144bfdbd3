use tilewright_dsl::prelude::*;

gemm! {
    Product {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, RowMajor)],
        tiles: [{ shape: [128, 48], arch: sm_80 }],
    }
}

fn main() {}
