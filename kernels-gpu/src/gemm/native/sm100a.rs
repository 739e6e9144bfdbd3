//! GEMMs for data-centre Blackwell. A cluster of `[2, 1]` is a CTA pair, so its MMAs have 256 rows.

tilewright_dsl::gemm! {
    pub Dense {
        inputs: [(bf16, bf16), (f16, f16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [
            {
                shape: [128, 256], cluster: [2, 1], arch: sm_100a,
                layouts: [(RowMajor, ColMajor), (RowMajor, RowMajor), (ColMajor, RowMajor)],
            },
            {
                shape: [128, 256], cluster: [2, 1], arch: sm_100a,
                inputs: [(e4m3, e4m3), (e5m2, e4m3), (mxfp8, mxfp8), (mxfp8_e5m2, mxfp8), (mxfp4, mxfp4), (nvfp4, nvfp4)],
            },
            { shape: [128, 128], arch: sm_100a, inputs: [(bf16, bf16), (e4m3, e4m3), (mxfp8, mxfp8), (nvfp4, nvfp4)] },
            // For a forward pass with few tokens, with the operands swapped.
            { shape: [128, 32], arch: sm_100a, inputs: [(bf16, bf16), (f16, f16), (e4m3, e4m3)] },
        ],
    }
}

tilewright_dsl::grouped_gemm! {
    pub Grouped {
        inputs: [(bf16, bf16), (f16, f16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [
            { shape: [128, 256], cluster: [2, 1], arch: sm_100a, layouts: [(RowMajor, ColMajor), (RowMajor, RowMajor)] },
            { shape: [128, 256], cluster: [2, 1], arch: sm_100a, groups: [K], layouts: [(ColMajor, RowMajor)] },
            {
                shape: [128, 256], cluster: [2, 1], arch: sm_100a, groups: [M, K],
                inputs: [(e4m3, e4m3), (e5m2, e4m3), (mxfp8, mxfp8), (nvfp4, nvfp4)],
            },
            // For groups of few rows.
            { shape: [64, 128], arch: sm_100a, inputs: [(bf16, bf16), (e4m3, e4m3)] },
            { shape: [128, 128], arch: sm_100a, inputs: [(mxfp4, mxfp4)] },
        ],
    }
}
