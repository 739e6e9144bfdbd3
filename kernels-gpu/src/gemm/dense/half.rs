//! GEMMs of 16-bit matrices.

tilewright_dsl::gemm! {
    pub Dense {
        inputs: [(bf16, bf16), (f16, f16)],
        // A linear layer's forward pass, dgrad and wgrad.
        layouts: [(RowMajor, ColMajor), (RowMajor, RowMajor), (ColMajor, RowMajor)],
        tiles: [
            {
                shape: [128, 192], stages: 5, cluster: [2, 1], schedule: PingPong,
                layouts: [(RowMajor, ColMajor), (RowMajor, RowMajor), (ColMajor, RowMajor), (ColMajor, ColMajor)],
            },
            {
                shape: [128, 128], cluster: [2, 1], schedule: PingPong,
                layouts: [(RowMajor, ColMajor), (RowMajor, RowMajor), (ColMajor, RowMajor), (ColMajor, ColMajor)],
            },
            {
                shape: [64, 64], stages: 12,
                layouts: [(RowMajor, ColMajor), (RowMajor, RowMajor), (ColMajor, RowMajor), (ColMajor, ColMajor)],
            },
            { shape: [128, 256], cluster: [2, 1] },
            { shape: [192, 128], stages: 5, cluster: [1, 2], schedule: PingPong },
            { shape: [128, 128], schedule: PingPong },
            { shape: [64, 128], schedule: PingPong },
            { shape: [128, 64], layouts: [(RowMajor, ColMajor), (RowMajor, RowMajor)] },
            {
                shape: [128, 160], cluster: [2, 1], schedule: PingPong,
                layouts: [(RowMajor, ColMajor), (ColMajor, RowMajor)],
            },
            { shape: [64, 192], stages: 6, layouts: [(ColMajor, RowMajor)] },
            // Extra widths help fill the last wave. They load best from a column-major B, as in a swapped dgrad.
            { shape: [128, 176], schedule: PingPong, layouts: [(RowMajor, ColMajor), (ColMajor, ColMajor)] },
            { shape: [128, 96], stages: 7, layouts: [(RowMajor, ColMajor), (ColMajor, ColMajor)] },
            { shape: [64, 96], stages: 9, layouts: [(RowMajor, ColMajor), (ColMajor, ColMajor)] },
            { shape: [128, 144], layouts: [(ColMajor, ColMajor)] },
            { shape: [128, 80], layouts: [(ColMajor, ColMajor)] },
            { shape: [128, 224], cluster: [2, 1], layouts: [(RowMajor, ColMajor)] },
            { shape: [128, 160], stages: 5, layouts: [(RowMajor, ColMajor)] },
            { shape: [128, 128], layouts: [(RowMajor, ColMajor)] },
            { shape: [128, 112], cluster: [1, 2], layouts: [(RowMajor, ColMajor)] },
            { shape: [64, 112], stages: 9, layouts: [(RowMajor, ColMajor)] },
            // Narrow tiles, for a forward pass with few tokens.
            { shape: [64, 48], stages: 12, layouts: [(RowMajor, ColMajor)] },
            { shape: [64, 32], stages: 16, layouts: [(RowMajor, ColMajor)] },
            { shape: [128, 16], stages: 5, layouts: [(RowMajor, ColMajor)] },
            { shape: [64, 16], stages: 10, layouts: [(RowMajor, ColMajor)] },
        ],
    }
}
