use tilewright_dsl::prelude::*;

gemm! {
    Product {
        inputs: [(nvfp4, nvfp4)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [{ shape: [128, 128] }],
    }
}

fn main() {}
