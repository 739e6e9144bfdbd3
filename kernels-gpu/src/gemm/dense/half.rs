//! GEMMs of 16-bit matrices.

tilewright_dsl::gemm! {
    pub Dense {
        inputs: [(bf16, bf16), (f16, f16)],
        // A linear layer's forward pass, dgrad and wgrad.
        layouts: [(RowMajor, ColMajor), (RowMajor, RowMajor), (ColMajor, RowMajor)],
        tiles: [
            {
                shape: [128, 192], stages: 5, cluster: [2, 1], schedule: PingPong, scheduler: Dynamic,
                layouts: [(RowMajor, ColMajor), (RowMajor, RowMajor), (ColMajor, RowMajor), (ColMajor, ColMajor)],
            },
            {
                shape: [128, 128], cluster: [2, 1], schedule: PingPong, scheduler: Dynamic,
                layouts: [(RowMajor, ColMajor), (RowMajor, RowMajor), (ColMajor, RowMajor), (ColMajor, ColMajor)],
            },
            {
                shape: [64, 64], stages: 12, split_k: Cluster,
                layouts: [(RowMajor, ColMajor), (RowMajor, RowMajor), (ColMajor, RowMajor), (ColMajor, ColMajor)],
            },
            { shape: [128, 256], cluster: [2, 1], scheduler: Dynamic },
            { shape: [192, 128], stages: 5, cluster: [1, 2], schedule: PingPong, scheduler: Dynamic },
            { shape: [128, 128], schedule: PingPong, scheduler: Dynamic, split_k: Cluster },
            { shape: [64, 128], schedule: PingPong, split_k: Cluster },
            { shape: [128, 64], split_k: Cluster, layouts: [(RowMajor, ColMajor), (RowMajor, RowMajor)] },
            {
                shape: [128, 160], cluster: [2, 1], schedule: PingPong, scheduler: Dynamic,
                layouts: [(RowMajor, ColMajor), (ColMajor, RowMajor)],
            },
            { shape: [64, 192], stages: 6, split_k: Cluster, layouts: [(ColMajor, RowMajor)] },
            // A dgrad has few widths, so for a GEMM of under one wave it splits large tiles along K.
            { shape: [128, 256], split_k: Cluster, layouts: [(RowMajor, RowMajor)] },
            { shape: [128, 192], stages: 5, split_k: Cluster, layouts: [(RowMajor, RowMajor)] },
            // Extra widths help fill the last wave. They load best from a column-major B, as in a swapped dgrad.
            // The widest would spill with the dynamic scheduler.
            { shape: [128, 176], schedule: PingPong, layouts: [(RowMajor, ColMajor), (ColMajor, ColMajor)] },
            { shape: [128, 96], stages: 7, split_k: Cluster, layouts: [(RowMajor, ColMajor), (ColMajor, ColMajor)] },
            { shape: [64, 96], stages: 9, split_k: Cluster, layouts: [(RowMajor, ColMajor), (ColMajor, ColMajor)] },
            { shape: [128, 144], scheduler: Dynamic, layouts: [(ColMajor, ColMajor)] },
            { shape: [128, 224], cluster: [2, 1], scheduler: Dynamic, layouts: [(RowMajor, ColMajor)] },
            { shape: [128, 160], stages: 5, scheduler: Dynamic, layouts: [(RowMajor, ColMajor)] },
            { shape: [128, 128], scheduler: Dynamic, split_k: Cluster, layouts: [(RowMajor, ColMajor)] },
            { shape: [64, 112], stages: 9, split_k: Cluster, layouts: [(RowMajor, ColMajor)] },
            // Narrow tiles, for a forward pass with few tokens.
            { shape: [64, 48], stages: 12, split_k: Cluster, layouts: [(RowMajor, ColMajor)] },
            { shape: [64, 32], stages: 16, split_k: Cluster, layouts: [(RowMajor, ColMajor)] },
            { shape: [128, 16], stages: 5, split_k: Cluster, layouts: [(RowMajor, ColMajor)] },
            { shape: [64, 16], stages: 10, split_k: Cluster, layouts: [(RowMajor, ColMajor)] },
        ],
    }
}
