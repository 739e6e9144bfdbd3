//! Grouped GEMMs of fp8 matrices.

tilewright_dsl::grouped_gemm! {
    pub Grouped {
        inputs: [(e4m3, e4m3)],
        layouts: [(RowMajor, ColMajor)],
        accumulation: [Promoted, Fast],
        tiles: [
            { shape: [128, 256], cluster: [2, 1], scheduler: Dynamic },
            { shape: [128, 192], stages: 5, cluster: [2, 1], scheduler: Dynamic, accumulation: [Promoted] },
            { shape: [128, 176], stages: 5, cluster: [2, 1], scheduler: Dynamic, accumulation: [Promoted] },
            { shape: [128, 128], cluster: [2, 1], scheduler: Dynamic, accumulation: [Promoted], groups: [M, K] },
            {
                shape: [128, 128], cluster: [2, 1], schedule: PingPong, scheduler: Dynamic,
                accumulation: [Fast], groups: [M, K],
            },
            { shape: [64, 128], scheduler: Dynamic },
        ],
    }

    /// The input types of a backward pass, whose gradients are e5m2.
    pub GroupedMixed {
        inputs: [(e5m2, e4m3)],
        layouts: [(RowMajor, ColMajor)],
        groups: [M, K],
        tiles: [
            { shape: [128, 192], stages: 5, cluster: [2, 1], scheduler: Dynamic },
            { shape: [128, 128], cluster: [2, 1], schedule: PingPong, scheduler: Dynamic, accumulation: [Fast] },
            { shape: [128, 128], scheduler: Dynamic, inputs: [(e4m3, e5m2), (e5m2, e5m2)] },
        ],
    }
}
