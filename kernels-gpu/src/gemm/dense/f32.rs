//! GEMMs of `f32` matrices, in full precision or as `tf32`.

tilewright_dsl::gemm! {
    pub Dense {
        inputs: [(tf32, tf32)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [
            { shape: [128, 256], cluster: [2, 1], scheduler: Dynamic },
            { shape: [128, 128], scheduler: Dynamic, split_k: Cluster },
            { shape: [64, 64], stages: 12, split_k: Cluster },
            { shape: [128, 128], consumers: 1, arch: sm_80 },
            { shape: [128, 128], consumers: 1, arch: sm_80, inputs: [(f32, f32)] },
        ],
    }
}
