//! How a stage gets its box of dy and its patch of x.

use core::marker::PhantomData;

use super::images::Images;
use crate::element::Operand;
use crate::instruction::wgmma::Inputs;
use crate::instruction::{copy, hint, mbarrier};
use crate::packed::Packed;
use crate::pipeline::ring::landed_barrier;
use crate::pipeline::stages::Slot;
use crate::schedule::work::Work;
use crate::tensor::conv_geometry::Geometry;
use crate::tensor::tiling::Tiling;

/// Which axis of x and dy is contiguous, as a type.
pub trait Innermost: 'static {
    /// Whether the channels are contiguous. Otherwise the batch is, which is part of the GEMM's K.
    const IS_CHANNELS: bool;
}

/// Channels last.
pub struct Nhwc;

/// The batch last.
pub struct Chwn;

impl Innermost for Nhwc {
    const IS_CHANNELS: bool = true;
}

impl Innermost for Chwn {
    const IS_CHANNELS: bool = false;
}

/// A convolution's operands x and dy, with elements `X` and `Y`. The type also names their pipeline's payload.
pub struct Patches<X, Y, L> {
    operands: [Images; 2],
    pub(crate) geometry: Packed<Geometry>,
    types: PhantomData<(X, Y, L)>,
}

impl<X, Y, L> Patches<X, Y, L> {
    #[inline(always)]
    pub(crate) fn new(x: Images, dy: Images, geometry: Packed<Geometry>) -> Self {
        Self { operands: [x, dy], geometry, types: PhantomData }
    }
}

impl<X: Operand, Y: Operand, L: Innermost> Patches<X, Y, L> {
    /// Whether the spare warps must transpose dy, because wgmma reads an 8-bit B only if it is K-major.
    #[inline(always)]
    pub(crate) const fn transposes_dy<T: Tiling>() -> bool {
        X::DTYPE.is_fp8() && L::IS_CHANNELS && !T::SPEC.is_portable()
    }
}

impl<X: Operand, Y: Operand, L: Innermost> Inputs for Patches<X, Y, L> {
    type A = X;
    type B = Y;
    const TRANSPOSE_A: bool = L::IS_CHANNELS;
    const TRANSPOSE_B: bool = L::IS_CHANNELS;
}

impl<T: Tiling, X: Operand, Y: Operand, L: Innermost> Slot<T, Patches<X, Y, L>> {
    /// Starts copying box `number` of dy, and the patch of x under that box.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn load_patch(self, from: &Patches<X, Y, L>, work: &Work, number: u32) {
        self.duty.done();
        let is_rewritten = const { Patches::<X, Y, L>::transposes_dy::<T>() };
        let landed = if is_rewritten { landed_barrier::<T>(self.full) } else { self.full };
        let cuts = from.geometry.cuts();
        let corner = cuts.corner(cuts.tiles.divide(work.plane()).1);
        let walk = from.geometry.walk();
        let (rest, first) = walk.counts[0].divide(number);
        let (third, second) = walk.counts[1].divide(rest);
        // Boxes are numbered in memory order.
        let place = if L::IS_CHANNELS { [third, first, second] } else { [first, second, third] };
        let [image, left, top] = [0, 1, 2].map(|axis| place[axis] * walk.extents[axis]);
        let under = |axis: usize, start: u32| {
            (start * walk.stride[axis] + corner.tap[axis] * walk.dilation[axis]).wrapping_sub(walk.padding[axis])
        };
        let starts = [[under(0, left), under(1, top)], [left, top]];
        // SAFETY: the slot shows that the stage is released, and the host has made its panels fit.
        unsafe {
            if const { !T::SPEC.is_portable() } {
                mbarrier::arrive_expecting(landed, walk.bytes);
            }
            for (operand, &[left, top]) in starts.iter().enumerate() {
                let panels = walk.panels[operand];
                for panel in 0..panels.count {
                    hint::keep_loop_rolled();
                    let channel = corner.channels[operand] + panel * panels.channels;
                    let at = if L::IS_CHANNELS { [channel, image, left, top] } else { [image, channel, left, top] };
                    let to = self.data + (panels.first_byte + panel * panels.pitch_bytes);
                    from.operands[operand].load::<T>(to, at, landed);
                }
            }
            if const { T::SPEC.is_portable() } {
                copy::arrive_when_done(landed);
            }
        }
    }
}
