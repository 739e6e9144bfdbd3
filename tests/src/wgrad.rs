//! A family of weight gradients with unusual tiles.

use tilewright_dsl::conv_wgrad;

conv_wgrad! {
    /// The smallest tile, the shortest and longest rings, and type pairs that no stock variant has.
    pub OddWgrad {
        inputs: [(bf16, bf16)],
        layouts: [Nhwc],
        tiles: [
            { shape: [64, 32], stages: 2 },
            { shape: [128, 128], stages: 5, layouts: [Chwn] },
            { shape: [192, 32], stages: 8, consumers: 1, inputs: [(e5m2, e4m3)], layouts: [Nhwc, Chwn] },
            { shape: [64, 32], stages: 2, arch: sm_80, inputs: [(e5m2, e4m3)] },
        ],
    }
}
