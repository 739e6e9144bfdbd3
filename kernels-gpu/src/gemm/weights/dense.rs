//! Dense GEMMs with quantised weights.

tilewright_dsl::gemm! {
    pub Dense {
        inputs: [(bf16, q4_0), (f16, q4_0), (bf16, q8_0), (f16, q8_0)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [
            // More stages are slower, especially with split-K.
            { shape: [16, 128], stages: 4, depth: 256, split_k: Cluster },
            { shape: [16, 256], stages: 3, split_k: Cluster, inputs: [(bf16, q4_0), (f16, q4_0)] },
            { shape: [32, 128], stages: 4, depth: 256, split_k: Cluster },
            { shape: [128, 128], split_k: Cluster },
            { shape: [64, 128], split_k: Cluster, accumulation: [Fast] },
            {
                shape: [128, 192], depth: 128, split_k: Cluster,
                accumulation: [Fast], inputs: [(bf16, q4_0), (f16, q4_0)],
            },
            { shape: [256, 128], cluster: [1, 2], accumulation: [Fast] },
            { shape: [16, 128], arch: sm_80 },
            { shape: [64, 128], depth: 64, arch: sm_80 },
        ],
    }
}
