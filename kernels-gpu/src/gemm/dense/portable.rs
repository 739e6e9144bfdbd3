//! GEMMs of fp8 and 16-bit matrices, for every GPU from Ampere on.

tilewright_dsl::gemm! {
    pub Dense {
        inputs: [(bf16, bf16), (f16, f16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [
            {
                shape: [128, 128], arch: sm_80,
                layouts: [(RowMajor, RowMajor), (ColMajor, ColMajor), (ColMajor, RowMajor)],
            },
            { shape: [128, 128], consumers: 1, arch: sm_80 },
            // For GPUs with enough shared memory for two blocks per SM.
            {
                shape: [128, 128], schedule: Unified, arch: sm_80,
                layouts: [(RowMajor, ColMajor), (RowMajor, RowMajor), (ColMajor, RowMajor)],
            },
            { shape: [64, 64], arch: sm_80, inputs: [(bf16, bf16), (f16, f16), (e4m3, e4m3)] },
            { shape: [128, 16], arch: sm_80 },
            {
                shape: [128, 128], consumers: 1, arch: sm_80,
                inputs: [(e4m3, e4m3), (e4m3, e5m2), (e5m2, e4m3), (e5m2, e5m2)],
            },
        ],
    }
}
