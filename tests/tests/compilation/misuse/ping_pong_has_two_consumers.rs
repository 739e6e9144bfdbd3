use tilewright_dsl::prelude::*;

gemm! {
    Product {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [{ shape: [192, 64], consumers: 3, schedule: PingPong }],
    }
}

fn main() {}
