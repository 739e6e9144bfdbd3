use tilewright_dsl::conv_wgrad;

conv_wgrad! {
    pub Family {
        inputs: [(bf16, bf16)],
        layouts: [Nchw],
        tiles: [{ shape: [576, 64] }],
    }
}

fn main() {}
