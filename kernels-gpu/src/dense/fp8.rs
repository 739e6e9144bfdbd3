//! Products of 8-bit matrices.

tilewright_dsl::gemm! {
    pub Dense {
        inputs: [(e4m3, e4m3), (e5m2, e4m3), (e4m3, e5m2)],
        layouts: [(RowMajor, ColMajor)],
        accumulation: [Promoted, Fast],
        tiles: [
            { shape: [128, 256], cluster: [2, 1], accumulation: [Promoted] },
            { shape: [128, 192], stages: 5, cluster: [2, 1], accumulation: [Promoted] },
            { shape: [128, 208], stages: 5, cluster: [2, 1], schedule: PingPong, accumulation: [Fast] },
            { shape: [128, 160], cluster: [2, 1], schedule: PingPong, accumulation: [Fast] },
            { shape: [128, 128], cluster: [2, 1], schedule: PingPong, accumulation: [Fast] },
            { shape: [128, 64] },
            { shape: [64, 64] },
            { shape: [128, 128], inputs: [(e5m2, e5m2)] },
        ],
    }
}
