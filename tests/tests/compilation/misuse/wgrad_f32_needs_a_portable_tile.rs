use tilewright_dsl::conv_wgrad;

conv_wgrad! {
    pub Family {
        inputs: [(f32, f32)],
        layouts: [Nhwc],
        tiles: [{ shape: [64, 64] }],
    }
}

fn main() {}
