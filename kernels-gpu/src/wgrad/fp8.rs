//! Weight gradients of 8-bit images.

tilewright_dsl::conv_wgrad! {
    pub Wgrad {
        inputs: [(e4m3, e4m3), (e4m3, e5m2)],
        layouts: [Nhwc, Chwn],
        accumulation: [Promoted, Fast],
        tiles: [
            { shape: [576, 64], consumers: 3 },
            { shape: [576, 64], consumers: 3, stages: 3 },
            { shape: [576, 64], consumers: 3, stages: 6 },
            { shape: [192, 128], consumers: 3 },
            { shape: [256, 128], consumers: 2 },
            { shape: [960, 32], consumers: 3 },
            { shape: [384, 64], consumers: 3, inputs: [(e5m2, e4m3), (e5m2, e5m2)], accumulation: [Promoted] },
        ],
    }
}
