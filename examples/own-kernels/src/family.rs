use tilewright_dsl::prelude::*;

gemm! {
    /// A GEMM with a fused bias and GELU.
    pub BiasGelu {
        inputs: [(bf16, bf16), (e4m3, e4m3)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [
            { shape: [128, 256], stages: 4, cluster: [2, 1] },
            { shape: [64, 128], schedule: PingPong },
        ],
        epilogue: |sum, at, bias: PerColumn<bf16>| math::gelu(sum + bias.get(at)),
        reference: |sum, at, bias| math::exact::gelu(sum + bias[at.col]),
    }
}

gemm! {
    /// A plain GEMM, with a tile that the stock family lacks.
    pub Plain {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [{ shape: [64, 80] }],
    }
}
