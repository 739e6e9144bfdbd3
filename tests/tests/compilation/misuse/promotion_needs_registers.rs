use tilewright_dsl::prelude::*;

gemm! {
    Product {
        inputs: [(e4m3, e4m3)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [{ shape: [128, 192], schedule: PingPong }],
    }
}

fn main() {}
