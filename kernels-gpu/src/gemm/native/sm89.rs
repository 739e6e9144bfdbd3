//! fp8 GEMMs for Ada. Its 16-bit GEMMs are the portable ones.

tilewright_dsl::gemm! {
    pub Dense {
        inputs: [(e4m3, e4m3)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [
            { shape: [128, 128], consumers: 1, arch: sm_89, accumulation: [Fast] },
            { shape: [128, 64], consumers: 1, arch: sm_89, inputs: [(e4m3, e4m3), (e5m2, e4m3)] },
            { shape: [64, 64], arch: sm_89 },
        ],
    }
}

tilewright_dsl::grouped_gemm! {
    pub Grouped {
        inputs: [(e4m3, e4m3), (e5m2, e4m3)],
        layouts: [(RowMajor, ColMajor)],
        groups: [M, K],
        tiles: [{ shape: [128, 64], consumers: 1, arch: sm_89 }],
    }
}
