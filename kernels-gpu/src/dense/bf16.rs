//! Products of `bf16` matrices.

tilewright_dsl::gemm! {
    pub Dense {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, ColMajor), (RowMajor, RowMajor), (ColMajor, ColMajor), (ColMajor, RowMajor)],
        tiles: [
            { shape: [128, 192], stages: 5, cluster: [2, 1], schedule: PingPong },
            { shape: [128, 128], cluster: [2, 1], schedule: PingPong },
            { shape: [128, 64] },
            { shape: [64, 128] },
            { shape: [64, 64], stages: 12 },
            // A linear layer's forward pass gets more widths, to fill its last wave, and narrow ones for few rows.
            { shape: [128, 256], cluster: [2, 1], layouts: [(RowMajor, ColMajor)] },
            { shape: [128, 176], schedule: PingPong, layouts: [(RowMajor, ColMajor)] },
            { shape: [128, 160], cluster: [2, 1], schedule: PingPong, layouts: [(RowMajor, ColMajor)] },
            { shape: [128, 128], layouts: [(RowMajor, ColMajor)] },
            { shape: [128, 112], cluster: [1, 2], layouts: [(RowMajor, ColMajor)] },
            { shape: [128, 64], cluster: [1, 2], layouts: [(RowMajor, ColMajor)] },
            { shape: [64, 112], stages: 9, layouts: [(RowMajor, ColMajor)] },
            { shape: [64, 32], stages: 16, layouts: [(RowMajor, ColMajor)] },
            { shape: [128, 16], stages: 5, layouts: [(RowMajor, ColMajor)] },
            { shape: [64, 16], stages: 10, layouts: [(RowMajor, ColMajor)] },
        ],
    }
}
