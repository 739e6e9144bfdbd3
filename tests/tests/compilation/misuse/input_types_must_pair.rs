use tilewright_dsl::prelude::*;

gemm! {
    Product {
        inputs: [(f16, bf16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [{ shape: [128, 128] }],
    }
}

fn main() {}
