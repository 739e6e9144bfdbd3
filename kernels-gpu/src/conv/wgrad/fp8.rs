//! Weight gradients of 8-bit images.

tilewright_dsl::conv_wgrad! {
    pub Wgrad {
        inputs: [(e4m3, e4m3), (e4m3, e5m2)],
        layouts: [Nhwc, Chwn],
        accumulation: [Promoted, Fast],
        tiles: [
            { shape: [576, 64], layouts: [Nhwc] },
            // In CHWN, each halo pixel of a patch holds a whole line of images, so fewer stages fit.
            { shape: [576, 64], stages: 3, layouts: [Chwn] },
            { shape: [192, 128] },
            { shape: [256, 128] },
            { shape: [960, 32] },
            { shape: [384, 64], inputs: [(e5m2, e4m3), (e5m2, e5m2)], accumulation: [Promoted] },
        ],
    }
}
