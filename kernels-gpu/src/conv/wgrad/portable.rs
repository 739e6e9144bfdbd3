//! Weight gradients for every GPU from Ampere on, and weight gradients of `f32` images.

tilewright_dsl::conv_wgrad! {
    pub Wgrad {
        inputs: [(f16, f16), (bf16, bf16), (e4m3, e4m3), (e4m3, e5m2)],
        layouts: [Nhwc, Chwn],
        tiles: [
            { shape: [320, 64], arch: sm_80 },
            { shape: [192, 64], arch: sm_80, layouts: [Nhwc], inputs: [(e5m2, e4m3), (e5m2, e5m2), (f32, f32), (tf32, tf32)] },
        ],
    }
}
