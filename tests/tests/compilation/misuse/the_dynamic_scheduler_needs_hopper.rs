use tilewright_dsl::prelude::*;

gemm! {
    Product {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [{ shape: [64, 64], scheduler: Dynamic, arch: sm_80 }],
    }
}

fn main() {}
