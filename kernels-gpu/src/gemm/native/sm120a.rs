//! GEMMs for consumer Blackwell, which multiplies with `mma.sync` and loads with TMA.

tilewright_dsl::gemm! {
    pub Dense {
        inputs: [(bf16, bf16), (f16, f16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [
            {
                shape: [128, 128], arch: sm_120a,
                layouts: [(RowMajor, ColMajor), (RowMajor, RowMajor), (ColMajor, RowMajor)],
            },
            {
                shape: [128, 128], arch: sm_120a,
                inputs: [(e4m3, e4m3), (e5m2, e4m3), (mxfp8, mxfp8), (mxfp8_e5m2, mxfp8), (mxfp4, mxfp4), (nvfp4, nvfp4)],
            },
            // For a forward pass with few tokens, with the operands swapped.
            { shape: [128, 32], arch: sm_120a, inputs: [(bf16, bf16), (f16, f16), (e4m3, e4m3)] },
        ],
    }
}

tilewright_dsl::grouped_gemm! {
    pub Grouped {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [
            { shape: [128, 128], arch: sm_120a, layouts: [(RowMajor, ColMajor), (RowMajor, RowMajor)] },
            { shape: [128, 128], arch: sm_120a, groups: [K], layouts: [(ColMajor, RowMajor)] },
            { shape: [128, 128], arch: sm_120a, groups: [M, K], inputs: [(e4m3, e4m3), (nvfp4, nvfp4)] },
            // With groups along K, this tile would spill.
            { shape: [128, 128], arch: sm_120a, inputs: [(mxfp8, mxfp8)] },
        ],
    }
}
