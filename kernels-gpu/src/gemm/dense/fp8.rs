//! GEMMs of fp8 matrices.

tilewright_dsl::gemm! {
    pub Dense {
        inputs: [(e4m3, e4m3)],
        layouts: [(RowMajor, ColMajor)],
        accumulation: [Promoted, Fast],
        tiles: [
            { shape: [128, 256], cluster: [2, 1], scheduler: Dynamic },
            { shape: [128, 128], scheduler: Dynamic, split_k: Cluster },
            { shape: [128, 112], cluster: [1, 2] },
            { shape: [128, 96], stages: 7, split_k: Cluster },
            { shape: [128, 64], split_k: Cluster },
            { shape: [128, 64], cluster: [1, 2] },
            { shape: [64, 96], stages: 9, split_k: Cluster },
            { shape: [64, 64], stages: 12, split_k: Cluster },
            { shape: [64, 32], stages: 16, split_k: Cluster },
            { shape: [128, 16], stages: 5, split_k: Cluster },
            { shape: [64, 16], stages: 10, split_k: Cluster },
            // Promotion needs a second accumulator, which leaves a large tile no registers for ping-pong.
            { shape: [128, 224], cluster: [2, 1], scheduler: Dynamic, accumulation: [Promoted] },
            { shape: [128, 192], stages: 5, cluster: [2, 1], scheduler: Dynamic, accumulation: [Promoted] },
            { shape: [192, 128], stages: 5, cluster: [1, 2], scheduler: Dynamic, accumulation: [Promoted] },
            { shape: [128, 160], stages: 5, scheduler: Dynamic, accumulation: [Promoted] },
            { shape: [128, 128], cluster: [2, 1], scheduler: Dynamic, accumulation: [Promoted] },
            { shape: [128, 192], stages: 5, split_k: Cluster, accumulation: [Promoted] },
            { shape: [128, 48], stages: 9, split_k: Cluster, accumulation: [Promoted] },
            {
                shape: [128, 192], stages: 5, cluster: [2, 1], schedule: PingPong, scheduler: Dynamic,
                accumulation: [Fast],
            },
            {
                shape: [192, 128], stages: 5, cluster: [1, 2], schedule: PingPong, scheduler: Dynamic,
                accumulation: [Fast],
            },
            { shape: [128, 176], schedule: PingPong, accumulation: [Fast] },
            { shape: [128, 160], cluster: [2, 1], schedule: PingPong, scheduler: Dynamic, accumulation: [Fast] },
            { shape: [128, 144], scheduler: Dynamic, accumulation: [Fast] },
            { shape: [128, 128], cluster: [2, 1], schedule: PingPong, scheduler: Dynamic, accumulation: [Fast] },
            { shape: [128, 128], schedule: PingPong, scheduler: Dynamic, split_k: Cluster, accumulation: [Fast] },
            { shape: [64, 128], schedule: PingPong, split_k: Cluster, accumulation: [Fast] },
        ],
    }

    /// The input types of a backward pass, whose gradients are e5m2.
    pub Mixed {
        inputs: [(e5m2, e4m3), (e4m3, e5m2)],
        layouts: [(RowMajor, ColMajor)],
        accumulation: [Promoted, Fast],
        tiles: [
            { shape: [128, 192], stages: 5, cluster: [2, 1], scheduler: Dynamic, accumulation: [Promoted] },
            { shape: [128, 128], cluster: [2, 1], schedule: PingPong, scheduler: Dynamic, accumulation: [Fast] },
            { shape: [128, 64], split_k: Cluster },
            { shape: [64, 64], stages: 12, split_k: Cluster },
            { shape: [128, 128], scheduler: Dynamic, split_k: Cluster, inputs: [(e5m2, e5m2)] },
        ],
    }
}
