//! Grouped block-scaled GEMMs, for a mixture of experts.

tilewright_dsl::grouped_gemm! {
    pub Scaled {
        inputs: [(e4m3, e4m3)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [
            { shape: [128, 192], scales: Square, stages: 4, cluster: [2, 1], scheduler: Dynamic },
            { shape: [64, 128], scales: Square, scheduler: Dynamic },
            { shape: [192, 128], scales: Line, stages: 4, cluster: [1, 2], scheduler: Dynamic, groups: [K] },
            { shape: [128, 128], scales: Line, cluster: [2, 1], scheduler: Dynamic },
            {
                shape: [128, 128], scales: Line, cluster: [2, 1], scheduler: Dynamic,
                groups: [M, K], inputs: [(e5m2, e4m3)],
            },
            { shape: [64, 64], scales: Line, arch: sm_80, groups: [M, K], inputs: [(e4m3, e4m3), (e5m2, e4m3)] },
        ],
    }
}
