//! Weight gradients of 16-bit images.

tilewright_dsl::conv_wgrad! {
    pub Wgrad {
        inputs: [(f16, f16), (bf16, bf16)],
        layouts: [Nhwc, Chwn],
        tiles: [
            { shape: [576, 64], layouts: [Nhwc] },
            // In CHWN, each halo pixel of a patch holds a whole line of images, so fewer stages fit.
            { shape: [576, 64], stages: 3, layouts: [Chwn] },
            { shape: [192, 128] },
            { shape: [256, 128] },
            { shape: [960, 32] },
        ],
    }
}
