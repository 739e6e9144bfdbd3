//! The formats beyond Q4_0 and Q8_0 have few tiles, for decoding and for prompts. With f16 they take the portable path.

tilewright_dsl::gemm! {
    pub Dense {
        inputs: [(bf16, q4_1), (bf16, q5_0), (bf16, q4_k), (bf16, q5_k), (bf16, q6_k)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [
            { shape: [16, 128], stages: 4, depth: 256, split_k: Cluster },
            { shape: [16, 256], stages: 3, depth: 256, split_k: Cluster, inputs: [(bf16, q4_k)] },
            { shape: [64, 128], split_k: Cluster, accumulation: [Fast] },
            { shape: [256, 128], cluster: [1, 2], accumulation: [Fast] },
            { shape: [32, 128], arch: sm_80 },
            {
                shape: [32, 128], arch: sm_80,
                inputs: [(f16, q4_1), (f16, q5_0), (f16, q4_k), (f16, q5_k), (f16, q6_k)],
            },
        ],
    }
}

tilewright_dsl::grouped_gemm! {
    pub Grouped {
        inputs: [(bf16, q4_1), (bf16, q5_0), (bf16, q4_k), (bf16, q5_k), (bf16, q6_k)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [
            { shape: [16, 128], stages: 4, depth: 256 },
            { shape: [64, 128], accumulation: [Fast] },
            { shape: [16, 128], arch: sm_80 },
            {
                shape: [16, 128], arch: sm_80,
                inputs: [(f16, q4_1), (f16, q5_0), (f16, q4_k), (f16, q5_k), (f16, q6_k)],
            },
        ],
    }
}
