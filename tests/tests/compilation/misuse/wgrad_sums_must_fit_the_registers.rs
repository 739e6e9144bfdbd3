use tilewright_dsl::conv_wgrad;

conv_wgrad! {
    pub Family {
        inputs: [(bf16, bf16)],
        layouts: [Nhwc],
        tiles: [{ shape: [576, 128] }],
    }
}

fn main() {}
