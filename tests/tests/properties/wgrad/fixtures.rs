//! Images with known values, and assertions on gradients.

use tilewright::reference::WgradCheck;
use tilewright::{ConvWgrad, Convolution, Device, Float, ImageLayout, Tensor};

use crate::fixtures::{filled, integers};

pub const LAYOUTS: [ImageLayout; 3] = [ImageLayout::Nhwc, ImageLayout::Chwn, ImageLayout::Nchw];

pub fn same_3x3() -> Convolution {
    Convolution::new([3, 3]).padding([1, 1])
}

/// Of x and dy, for an x of this N, H, W and C.
pub fn shapes(convolution: Convolution, nhwc: [usize; 4], filters: usize) -> [[usize; 4]; 2] {
    let x = convolution.layout.arrange(nhwc);
    [x, convolution.output_shape(&x, filters).unwrap()]
}

fn as_matrix([a, b, c, d]: [usize; 4]) -> [usize; 2] {
    [a * b * c, d]
}

pub fn full<T: Float>(device: &Device, shape: [usize; 4], value: f32) -> Tensor<T> {
    filled(device, as_matrix(shape), value).reshape(shape).unwrap()
}

/// Values from -2 to 2.
pub fn small<T: Float>(device: &Device, shape: [usize; 4], seed: usize) -> Tensor<T> {
    integers(device, as_matrix(shape), seed).reshape(shape).unwrap()
}

#[track_caller]
pub fn assert_exact<D>(wgrad: ConvWgrad<'_>, dw: &Tensor<D>) {
    let report = WgradCheck::of(&wgrad, dw).unwrap().exact().check(dw).unwrap();
    assert!(report.passed, "{report}");
}
