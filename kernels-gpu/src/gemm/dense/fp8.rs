//! GEMMs of fp8 matrices.

tilewright_dsl::gemm! {
    pub Dense {
        inputs: [(e4m3, e4m3)],
        layouts: [(RowMajor, ColMajor)],
        accumulation: [Promoted, Fast],
        tiles: [
            { shape: [128, 256], cluster: [2, 1] },
            { shape: [128, 128] },
            { shape: [128, 112], cluster: [1, 2] },
            { shape: [128, 96], stages: 7 },
            { shape: [128, 64] },
            { shape: [128, 64], cluster: [1, 2] },
            { shape: [64, 96], stages: 9 },
            { shape: [64, 64], stages: 12 },
            { shape: [64, 32], stages: 16 },
            { shape: [128, 16], stages: 5 },
            { shape: [64, 16], stages: 10 },
            // Promotion needs a second accumulator, which leaves a large tile no registers for ping-pong.
            { shape: [128, 224], cluster: [2, 1], accumulation: [Promoted] },
            { shape: [128, 192], stages: 5, cluster: [2, 1], accumulation: [Promoted] },
            { shape: [192, 128], stages: 5, cluster: [1, 2], accumulation: [Promoted] },
            { shape: [128, 160], stages: 5, accumulation: [Promoted] },
            { shape: [128, 128], cluster: [2, 1], accumulation: [Promoted] },
            { shape: [128, 48], stages: 9, accumulation: [Promoted] },
            { shape: [64, 128], accumulation: [Promoted] },
            { shape: [128, 192], stages: 5, cluster: [2, 1], schedule: PingPong, accumulation: [Fast] },
            { shape: [192, 128], stages: 5, cluster: [1, 2], schedule: PingPong, accumulation: [Fast] },
            { shape: [128, 176], schedule: PingPong, accumulation: [Fast] },
            { shape: [128, 160], cluster: [2, 1], schedule: PingPong, accumulation: [Fast] },
            { shape: [128, 144], accumulation: [Fast] },
            { shape: [128, 128], cluster: [2, 1], schedule: PingPong, accumulation: [Fast] },
            { shape: [128, 128], schedule: PingPong, accumulation: [Fast] },
            { shape: [64, 128], schedule: PingPong, accumulation: [Fast] },
        ],
    }

    /// The input types of a backward pass, whose gradients are e5m2.
    pub Mixed {
        inputs: [(e5m2, e4m3), (e4m3, e5m2)],
        layouts: [(RowMajor, ColMajor)],
        accumulation: [Promoted, Fast],
        tiles: [
            { shape: [128, 192], stages: 5, cluster: [2, 1], accumulation: [Promoted] },
            { shape: [128, 128], cluster: [2, 1], schedule: PingPong, accumulation: [Fast] },
            { shape: [128, 64] },
            { shape: [64, 64], stages: 12 },
            { shape: [128, 128], inputs: [(e5m2, e5m2)] },
        ],
    }
}
