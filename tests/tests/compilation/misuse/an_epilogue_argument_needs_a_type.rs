use tilewright_dsl::prelude::*;

gemm! {
    Product {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [{ shape: [128, 128] }],
        epilogue: |sum, _, alpha| alpha * sum,
        reference: |sum, _, alpha| alpha * sum,
    }
}

fn main() {}
