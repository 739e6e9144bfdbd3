//! The benchmarks of a `conv_wgrad!`.

use criterion::Throughput;
use tilewright_dsl::WgradFamily;

use super::subject::{Benchmark, Contender, Prepared, Subject};
use crate::device::{Device, Tensor};
use crate::error::Result;
use crate::ops::conv::{ConvWgrad, Convolution};
use crate::{DType, WgradVariant};

const USUAL_FILTER: usize = 3;

/// The marker of a wgrad family's [`Benchmark`].
pub enum OfWgrad {}

impl<F: WgradFamily + 'static> Benchmark<OfWgrad> for F {
    fn subject() -> Subject {
        let contender = |variant: &'static WgradVariant| Contender {
            name: variant.name,
            arch: variant.tile.arch,
            prepare: Box::new(move |device, shape| prepare::<F>(device, variant, &Shape::new(shape))),
        };
        Subject {
            name: F::NAME,
            shape_form: "[N, H, W, C, K], and then optionally the filter's side and the stride",
            shape_lens: 5..=7,
            // Three layers of ResNet-50.
            usual_shapes: &[&[64, 56, 56, 64, 64], &[64, 14, 14, 256, 256], &[64, 28, 28, 512, 128, 1]],
            simulated_shape: &[16, 4, 4, 16, 32],
            throughput: |shape| Throughput::Elements(2 * Shape::new(shape).multiply_adds()),
            contenders: F::variants().iter().map(contender).collect(),
        }
    }
}

/// A convolution with a square filter, padded by half of the filter's side.
struct Shape {
    /// The N, H, W and C of x.
    x: [usize; 4],
    filters: usize,
    side: usize,
    stride: usize,
}

impl Shape {
    fn new(sizes: &[usize]) -> Self {
        Self {
            x: std::array::from_fn(|axis| sizes[axis]),
            filters: sizes[4],
            side: sizes.get(5).copied().unwrap_or(USUAL_FILTER),
            stride: sizes.get(6).copied().unwrap_or(1),
        }
    }

    fn convolution(&self) -> Convolution {
        Convolution::new([self.side; 2]).stride([self.stride; 2]).padding([self.side / 2; 2])
    }

    /// It is 0 for a shape that is too large, which [`prepare`] then refuses.
    fn multiply_adds(&self) -> u64 {
        let outputs = self.convolution().output_shape(&self.x, self.filters).map_or(0, |dy| dy.iter().product());
        (outputs * self.side * self.side * self.x[3]) as u64
    }
}

fn prepare<F: WgradFamily + 'static>(
    device: &Device,
    variant: &'static WgradVariant,
    shape: &Shape,
) -> Result<Prepared> {
    let convolution = shape.convolution().layout(variant.layout);
    let x = device.random(variant.inputs.0, variant.layout.arrange(shape.x), 1)?;
    let dy = device.random(variant.inputs.1, convolution.output_shape(x.shape(), shape.filters)?, 2)?;
    let dw = device.empty(DType::BF16, convolution.gradient_shape(x.shape(), dy.shape())?)?;
    let plan = forced::<F>(variant, &x, &dy, convolution).plan(&dw)?;
    Ok(Prepared {
        input_bytes: x.span_bytes() + dy.span_bytes(),
        queue: Box::new(move || forced::<F>(variant, &x, &dy, convolution).launch(&plan, &dw)),
    })
}

fn forced<'a, F: WgradFamily>(
    variant: &WgradVariant,
    x: &'a Tensor,
    dy: &'a Tensor,
    convolution: Convolution,
) -> ConvWgrad<'a> {
    ConvWgrad::new(x, dy, convolution).family::<F>().variant(variant.name).accumulation(variant.accumulation)
}
