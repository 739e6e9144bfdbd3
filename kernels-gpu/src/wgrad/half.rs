//! Weight gradients of 16-bit images.

tilewright_dsl::conv_wgrad! {
    pub Wgrad {
        inputs: [(f16, f16), (bf16, bf16)],
        layouts: [Nhwc, Chwn],
        tiles: [
            { shape: [576, 64], consumers: 3 },
            { shape: [576, 64], consumers: 3, stages: 3 },
            { shape: [576, 64], consumers: 3, stages: 6 },
            { shape: [192, 128], consumers: 3 },
            { shape: [256, 128], consumers: 2 },
            { shape: [960, 32], consumers: 3 },
        ],
    }
}
