//! Dense block-scaled GEMMs.

tilewright_dsl::gemm! {
    pub Scaled {
        inputs: [(e4m3, e4m3)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [
            { shape: [192, 128], scales: Square, stages: 4, cluster: [1, 2] },
            { shape: [128, 128], scales: Square, cluster: [2, 1] },
            { shape: [64, 64], scales: Square },
            { shape: [192, 128], scales: Line, stages: 4, cluster: [1, 2] },
            { shape: [128, 128], scales: Line, cluster: [2, 1], inputs: [(e4m3, e4m3), (e5m2, e4m3), (e4m3, e5m2)] },
            { shape: [64, 32], scales: Line },
            { shape: [64, 64], scales: Line, arch: sm_80, inputs: [(e4m3, e4m3), (e5m2, e4m3), (e4m3, e5m2)] },
        ],
    }
}
