use tilewright_dsl::prelude::*;

gemm! {
    Product {
        inputs: [(e4m3, e4m3)],
        layouts: [(RowMajor, RowMajor)],
        tiles: [{ shape: [128, 128] }],
    }
}

fn main() {}
