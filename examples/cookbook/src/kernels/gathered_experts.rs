use tilewright_dsl::prelude::*;

grouped_gemm! {
    /// Experts that read their tokens where they lie, through an index tensor: the forward pass and wgrad.
    pub GatheredExperts {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [
            { shape: [128, 192], stages: 5, cluster: [2, 1], schedule: PingPong, gather: A },
            { shape: [128, 128], arch: sm_80, gather: A },
            { shape: [256, 128], stages: 4, cluster: [1, 2], gather: B, groups: [K], layouts: [(ColMajor, RowMajor)] },
            { shape: [64, 128], arch: sm_80, gather: B, groups: [K], layouts: [(ColMajor, RowMajor)] },
        ],
    }
}
