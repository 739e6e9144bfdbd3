//! Products of `bf16` matrices.

tilewright_dsl::gemm! {
    pub Dense {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, ColMajor), (RowMajor, RowMajor), (ColMajor, ColMajor), (ColMajor, RowMajor)],
        tiles: [
            { shape: [128, 192], stages: 5, cluster: [2, 1], schedule: PingPong },
            { shape: [128, 128], cluster: [2, 1], schedule: PingPong },
            { shape: [128, 64] },
            { shape: [64, 64] },
            { shape: [128, 208], stages: 5, cluster: [2, 1], schedule: PingPong, layouts: [(RowMajor, ColMajor)] },
            { shape: [128, 160], cluster: [2, 1], schedule: PingPong, layouts: [(RowMajor, ColMajor)] },
        ],
    }
}
