//! A weight gradient's reduction kernel, which adds the partial sums of the K-splits and writes dW.

use tilewright_dsl::parameter::Writer;
use tilewright_dsl::tile::conv::{Cuts, SLOT_CHANNELS};
use tilewright_dsl::{Divisor, Plain};
use tilewright_kernels::sum::{Job, WARPS, WIDE, sum_tiles};

use super::ConvWgrad;
use super::candidates::Choice;
use super::problem::Problem;
use crate::device::{Device, Function, Stream, Tensor};
use crate::error::Result;
use crate::launch::PerArch;
use crate::{DType, ImageLayout, bf16, f16};

pub(super) const OUTPUTS: [DType; 3] = [DType::F32, DType::F16, DType::BF16];
/// The number of warps per SM that it takes to hide the latency of loads from L2.
const BUSY_WARPS: u32 = 16;

/// The narrow and the wide reduction kernel, for each of [`OUTPUTS`].
pub(super) fn kernels() -> [[PerArch; 2]; 3] {
    macro_rules! table {
        ($($output:ty),*) => { [$([PerArch::of::<sum_tiles<$output, 1>>(), PerArch::of::<sum_tiles<$output, 4>>()]),*] };
    }
    table!(f32, f16, bf16)
}

#[derive(Clone, Debug)]
pub(super) struct Sum {
    function: Function,
    blocks: u32,
    /// The kernel's parameters, except the addresses, strides and `accumulates`, which each launch fills in.
    job: Job,
}

impl Sum {
    /// `parts` is the number of K-splits. With 0, the gradient is zero.
    pub fn new(device: &Device, problem: &Problem, choice: &Choice, cuts: Cuts, parts: u32) -> Result<Self> {
        let (slots, busy) = (cuts.tiles.value * cuts.slots, BUSY_WARPS * device.description().sm_count);
        let is_wide = parts <= 9 && slots * (cuts.cols / 8 / WIDE) >= busy / 2;
        let spans = cuts.cols / 8 / if is_wide { WIDE } else { 1 };
        let sharing = parts.div_ceil(9).next_power_of_two().min(WARPS);
        let output = OUTPUTS.iter().position(|&dtype| dtype == problem.output).unwrap_or(0);
        let function = kernels()[output][usize::from(is_wide)].load(device, false)?;
        let shape = &problem.shape;
        let sizes = [cuts.channels, cuts.filter[0], cuts.filter[1], shape.channels[1]];
        let sides = [cuts.tap_slots.value * SLOT_CHANNELS, cuts.taps[0].value, cuts.taps[1].value, cuts.cols];
        let is_whole = shape.groups == 1 && sizes.into_iter().zip(sides).all(|(size, side)| size.is_multiple_of(side));
        let job = Job {
            from: 0,
            to: 0,
            scales: [0; 2],
            strides: [0; 4],
            cuts,
            parts,
            sharing_log: sharing.ilog2(),
            spans: Divisor::new(spans),
            slots: Divisor::new(cuts.slots),
            is_transposed_bytes: u32::from(problem.inputs.0.is_fp8() && choice.variant.layout == ImageLayout::Nhwc),
            accumulates: 0,
            channels: Divisor::new(shape.group()[0]),
            is_folded: choice.folds.into(),
            phases: Divisor::new(shape.phases()[0]),
            steps: if choice.folds { shape.stride } else { [1; 2] },
            filter: shape.filter,
            is_whole: is_whole.into(),
        };
        Ok(Self { function, blocks: slots.div_ceil(WARPS / sharing) * spans, job })
    }

    /// Queues the reduction of the partial sums at the start of `workspace` into `dw`.
    pub fn queue(&self, stream: &Stream, workspace: &Tensor, wgrad: &ConvWgrad<'_>, dw: &Tensor) -> Result<()> {
        let ConvWgrad { scales, accumulates, .. } = *wgrad;
        let job = Job {
            from: workspace.address(),
            to: dw.address(),
            scales: scales.map(|scale| scale.map_or(0, Tensor::address)),
            strides: std::array::from_fn(|axis| dw.strides()[axis] as u64),
            accumulates: accumulates.into(),
            ..self.job
        };
        let (mut words, [of_x, of_dy]) = (Writer::new(0), scales.map(|scale| scale.unwrap_or(dw)));
        words.packed(job.as_halves());
        let uses = [workspace, dw, of_x, of_dy];
        stream.launch(&self.function, [self.blocks, 1, 1], [32 * WARPS, 1, 1], words.finish(), &uses)
    }
}
