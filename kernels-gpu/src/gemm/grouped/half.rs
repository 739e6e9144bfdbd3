//! Grouped GEMMs of 16-bit matrices.

tilewright_dsl::grouped_gemm! {
    pub Grouped {
        inputs: [(bf16, bf16), (f16, f16)],
        layouts: [(RowMajor, ColMajor), (RowMajor, RowMajor)],
        tiles: [
            { shape: [128, 256], cluster: [2, 1], scheduler: Dynamic },
            { shape: [128, 192], stages: 5, cluster: [2, 1], schedule: PingPong, scheduler: Dynamic },
            { shape: [128, 160], cluster: [2, 1], schedule: PingPong, scheduler: Dynamic },
            { shape: [128, 128], cluster: [2, 1], schedule: PingPong, scheduler: Dynamic },
            { shape: [128, 128], schedule: PingPong, scheduler: Dynamic },
            { shape: [64, 128], scheduler: Dynamic },
            {
                shape: [128, 176], cluster: [2, 1], schedule: PingPong, scheduler: Dynamic,
                layouts: [(RowMajor, ColMajor)],
            },
            // wgrad, whose groups divide K.
            { shape: [128, 256], cluster: [2, 1], scheduler: Dynamic, groups: [K], layouts: [(ColMajor, RowMajor)] },
            {
                shape: [128, 192], stages: 5, cluster: [2, 1], schedule: PingPong, scheduler: Dynamic, groups: [K],
                layouts: [(ColMajor, RowMajor)],
            },
            {
                shape: [128, 128], cluster: [2, 1], schedule: PingPong, scheduler: Dynamic,
                groups: [K], layouts: [(ColMajor, RowMajor)],
            },
            { shape: [128, 128], schedule: PingPong, scheduler: Dynamic, groups: [K], layouts: [(ColMajor, RowMajor)] },
            { shape: [64, 64], stages: 12, scheduler: Dynamic, groups: [K], layouts: [(ColMajor, RowMajor)] },
        ],
    }
}
