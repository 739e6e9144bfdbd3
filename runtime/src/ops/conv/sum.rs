//! A weight gradient's reduction kernel, which adds the partial sums of the K-splits and writes dW.

use tilewright_dsl::Divisor;
use tilewright_dsl::parameter::Format;
use tilewright_dsl::tile::conv::{Cuts, SLOT_CHANNELS};
use tilewright_kernels::sum::overhang::Overhang;
use tilewright_kernels::sum::{NARROW_PARTS, Placement, WARPS, WIDE, sum_tiles};

use super::ConvWgrad;
use super::candidates::Choice;
use super::images::Images;
use super::problem::Problem;
use crate::device::{Device, Function, Stream, Tensor};
use crate::error::Result;
use crate::launch::{AnyKernel, Grid, Value};
use crate::{DType, ImageLayout, bf16, f16};

pub(super) const OUTPUTS: [DType; 3] = [DType::F32, DType::F16, DType::BF16];
/// The number of warps per SM that it takes to hide the latency of loads from L2.
const BUSY_WARPS: u32 = 16;

/// The narrow and the wide reduction kernel, for each of [`OUTPUTS`].
pub(super) fn kernels() -> [[&'static AnyKernel; 2]; 3] {
    macro_rules! table {
        ($($output:ty),*) => { [$([AnyKernel::of::<sum_tiles<$output, 1>>(), AnyKernel::of::<sum_tiles<$output, 4>>()]),*] };
    }
    table!(f32, f16, bf16)
}

#[derive(Clone, Debug)]
pub(super) struct Sum {
    kernel: &'static AnyKernel,
    function: Function,
    blocks: u32,
    parts: u32,
    placement: Placement,
    /// Whether a box reaches beyond dy's edge at a place where x still has pixels.
    overhangs: bool,
}

/// x or dy as NHWC, with a last axis for each element's bytes.
fn as_bytes(tensor: &Tensor, layout: ImageLayout) -> Result<Tensor> {
    let Images { dtype, sizes: [n, h, w, c], strides_bytes, .. } = Images::of(tensor, layout);
    let [of_n, of_h, of_w, of_c] = strides_bytes.map(|stride| stride as usize);
    tensor.reinterpret(DType::U8, [n, h, w, c, dtype.bytes()], [of_n, of_h, of_w, of_c, 1], 0)
}

impl Sum {
    /// `parts` is the number of K-splits. With 0, the gradient is zero.
    pub fn new(device: &Device, problem: &Problem, choice: &Choice, cuts: Cuts, parts: u32) -> Result<Self> {
        let (slots, busy) = (cuts.tiles.value * cuts.slots, BUSY_WARPS * device.description().sm_count);
        let is_wide = parts <= 9 && slots * (cuts.cols / 8 / WIDE) >= busy / 2;
        let spans = cuts.cols / 8 / if is_wide { WIDE } else { 1 };
        let sharing = parts.div_ceil(NARROW_PARTS).next_power_of_two().min(WARPS);
        let output = OUTPUTS.iter().position(|&dtype| dtype == problem.output).unwrap_or(0);
        let kernel = kernels()[output][usize::from(is_wide)];
        let shape = &problem.shape;
        let sizes = [cuts.channels, cuts.filter[0], cuts.filter[1], shape.channels[1]];
        let sides = [cuts.tap_slots.value * SLOT_CHANNELS, cuts.taps[0].value, cuts.taps[1].value, cuts.cols];
        let is_whole = shape.groups == 1 && sizes.into_iter().zip(sides).all(|(size, side)| size.is_multiple_of(side));
        let placement = Placement {
            cuts,
            sharing_log: sharing.ilog2(),
            spans: Divisor::new(spans),
            slots: Divisor::new(cuts.slots),
            is_transposed_bytes: problem.inputs.0.is_fp8() && choice.variant.layout == ImageLayout::Nhwc,
            channels: Divisor::new(shape.group()[0]),
            is_folded: choice.folds,
            phases: Divisor::new(shape.phases()[0]),
            steps: if choice.folds { shape.stride } else { [1; 2] },
            filter: shape.filter,
            is_whole,
            overhang: Overhang {
                stride: shape.stride,
                dilation: shape.dilation,
                padding: shape.padding,
                x: Format::of(problem.inputs.0).expect("every variant takes floats"),
                dy: Format::of(problem.inputs.1).expect("every variant takes floats"),
            },
        };
        let overhangs = (0..2).any(|axis| {
            let first_tap_end = (shape.output[axis] - 1) * shape.stride[axis] + 1;
            !shape.output[axis].is_multiple_of(choice.extents[axis + 1])
                && first_tap_end < shape.input[axis] + shape.padding[axis]
        });
        let blocks = slots.div_ceil(WARPS / sharing) * spans;
        Ok(Self {
            kernel,
            function: kernel.load(device, false)?,
            blocks,
            parts,
            placement,
            overhangs: overhangs && parts > 0,
        })
    }

    /// Queues the reduction of the partial sums at the start of `workspace` into `dw`. Without them, the gradient is zero.
    pub fn queue(&self, stream: &Stream, workspace: Option<&Tensor>, wgrad: &ConvWgrad<'_>, dw: &Tensor) -> Result<()> {
        let cuts = &self.placement.cuts;
        let shape @ [_, slots, floats] =
            [self.parts, cuts.tiles.value * cuts.slots, cuts.cols * SLOT_CHANNELS].map(|size| size as usize);
        let from =
            workspace.map(|all| all.reinterpret(DType::F32, shape, [slots * floats, floats, 1], 0)).transpose()?;
        let [of_x, of_dy] = wgrad.scales.map(|scale| scale.map(|scale| scale.as_strided([1], [1], 0)).transpose());
        let (of_x, of_dy) = (of_x?, of_dy?);
        let bytes_of = |tensor| self.overhangs.then(|| as_bytes(tensor, wgrad.convolution.layout)).transpose();
        let (x, dy) = (bytes_of(wgrad.x)?, bytes_of(wgrad.dy)?);
        let values = [
            from.as_ref().into(),
            of_x.as_ref().into(),
            of_dy.as_ref().into(),
            dw.into(),
            Value::Word(wgrad.accumulates.into()),
            Value::Data(&self.placement),
            x.as_ref().into(),
            dy.as_ref().into(),
        ];
        self.kernel.queue(stream, &self.function, Some(Grid::new([self.blocks], [32 * WARPS])), &values)
    }
}
