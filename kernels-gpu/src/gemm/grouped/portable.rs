//! Grouped GEMMs for every GPU from Ampere on, and grouped GEMMs of `f32` matrices.

tilewright_dsl::grouped_gemm! {
    pub Grouped {
        inputs: [(bf16, bf16), (f16, f16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [
            { shape: [128, 128], arch: sm_80, layouts: [(RowMajor, ColMajor), (RowMajor, RowMajor)] },
            { shape: [128, 128], arch: sm_80, groups: [K], layouts: [(ColMajor, RowMajor)] },
            { shape: [64, 64], arch: sm_80, inputs: [(bf16, bf16), (f16, f16), (e4m3, e4m3)] },
            {
                shape: [128, 64], consumers: 1, arch: sm_80, groups: [M, K],
                inputs: [(e4m3, e4m3), (e4m3, e5m2), (e5m2, e4m3), (e5m2, e5m2), (f32, f32)],
            },
            { shape: [128, 128], groups: [M, K], inputs: [(tf32, tf32)] },
        ],
    }
}
