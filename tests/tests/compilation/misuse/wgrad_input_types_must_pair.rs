use tilewright_dsl::conv_wgrad;

conv_wgrad! {
    pub Family {
        inputs: [(bf16, e4m3)],
        layouts: [Nhwc],
        tiles: [{ shape: [576, 64] }],
    }
}

fn main() {}
