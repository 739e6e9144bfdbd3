//! The forward pass of a mixture of experts with quantised weights.

tilewright_dsl::grouped_gemm! {
    pub Grouped {
        inputs: [(bf16, q4_0), (f16, q4_0), (bf16, q8_0), (f16, q8_0)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [
            { shape: [16, 128], stages: 4, depth: 256 },
            { shape: [64, 128] },
            { shape: [256, 128], accumulation: [Fast] },
            { shape: [32, 128], arch: sm_80 },
        ],
    }
}
