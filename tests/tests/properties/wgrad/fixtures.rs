//! The shapes of images, and assertions on gradients.

use tilewright::reference::WgradCheck;
use tilewright::{ConvWgrad, Convolution, ImageLayout, Tensor};

pub const LAYOUTS: [ImageLayout; 3] = [ImageLayout::Nhwc, ImageLayout::Chwn, ImageLayout::Nchw];

pub fn same_3x3() -> Convolution {
    Convolution::new([3, 3]).padding([1, 1])
}

/// Of x and dy, for an x of this N, H, W and C.
pub fn shapes(convolution: Convolution, nhwc: [usize; 4], filters: usize) -> [[usize; 4]; 2] {
    let x = convolution.layout.arrange(nhwc);
    [x, convolution.output_shape(&x, filters).unwrap()]
}

#[track_caller]
pub fn assert_exact<D>(wgrad: ConvWgrad<'_>, dw: &Tensor<D>) {
    let report = WgradCheck::of(&wgrad, dw).unwrap().exact().check(dw).unwrap();
    assert!(report.passed, "{report}");
}
