//! Dense block-scaled GEMMs.

tilewright_dsl::gemm! {
    pub Scaled {
        inputs: [(e4m3, e4m3)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [
            // These two give up a stage, so that a whole tile fits their staging buffers.
            { shape: [256, 128], scales: Square, stages: 3, cluster: [1, 2], scheduler: Dynamic },
            { shape: [128, 192], scales: Square, stages: 4, cluster: [2, 1], scheduler: Dynamic },
            { shape: [192, 128], scales: Square, stages: 4, cluster: [1, 2], scheduler: Dynamic },
            { shape: [128, 64], scales: Square, split_k: Cluster },
            { shape: [64, 64], scales: Square, stages: 12, split_k: Cluster },
            { shape: [64, 16], scales: Square, stages: 16, split_k: Cluster },
            { shape: [192, 128], scales: Line, stages: 4, cluster: [1, 2], scheduler: Dynamic },
            {
                shape: [128, 128], scales: Line, cluster: [2, 1], scheduler: Dynamic,
                inputs: [(e5m2, e4m3), (e4m3, e5m2)],
            },
            { shape: [64, 32], scales: Line, split_k: Cluster },
            { shape: [64, 64], scales: Line, arch: sm_80, inputs: [(e4m3, e4m3), (e5m2, e4m3), (e4m3, e5m2)] },
        ],
    }
}
