use tilewright_dsl::conv_wgrad;

conv_wgrad! {
    pub Family {
        inputs: [(e4m3, e4m3)],
        layouts: [Nhwc],
        tiles: [{ shape: [384, 128], consumers: 2 }],
    }
}

fn main() {}
