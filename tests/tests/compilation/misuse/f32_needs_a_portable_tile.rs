use tilewright_dsl::prelude::*;

gemm! {
    Product {
        inputs: [(f32, f32)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [{ shape: [128, 128] }],
    }
}

fn main() {}
