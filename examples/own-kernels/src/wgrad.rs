//! A family of convolution weight gradients.

tilewright_dsl::conv_wgrad! {
    /// A small tile, for layers with few channels.
    pub Narrow {
        inputs: [(bf16, bf16)],
        layouts: [Nhwc],
        tiles: [{ shape: [192, 32] }],
    }
}
