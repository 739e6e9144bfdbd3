//! The parameters of a cast.

use tilewright_dsl::Plain;
use tilewright_dsl::instruction::special;

use super::amax::{PerGroup, Scaling};
use super::history::Ledger;
use super::prelude::Prelude;
use super::rng::Keys;
use super::rule;
use super::tile::Source;

/// One quantised output. Its lines are 16-byte-aligned, and have room for whole segments of 16 values.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Target {
    /// The address of the quantised values, or 0 if this copy is not wanted or is empty.
    pub data: u64,
    /// The batch stride and the line stride of `data`.
    pub data_strides_bytes: [u64; 2],
    pub scales: u64,
    /// The strides of `scales`: between batch entries, between lines of scale blocks, and between blocks of a line.
    /// The last is 0 for scales in Blackwell's tiled layout, and the second then lies between each 128 lines.
    pub scale_strides_bytes: [u64; 3],
    /// The address that receives the reciprocal of each group's per-tensor scale, or 0.
    pub inverse: u64,
    pub transforms: u32,
    /// Bits ORed into the first word of the RNG counter, so that the two copies draw different numbers.
    pub stream: u32,
}

impl Target {
    /// Whether the scales are tiled. Hopper has no use for that, and its kernels leave it out.
    #[inline(always)]
    pub(super) fn has_tiled_scales(&self) -> bool {
        !special::is_hopper() && self.scale_strides_bytes[2] == 0
    }
}

/// The parameters of the `quantize` kernel. Floats are stored as their bits.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Job {
    pub source: Source,
    pub prelude: Prelude,
    /// The rowwise copy, then the columnwise copy.
    pub targets: [Target; 2],
    pub scaling: Scaling,
    /// Per-group words that get an atomic max with the group's amax, unless that is infinite or NaN.
    pub record: PerGroup,
    /// The amax histories to snapshot, if the source is their layer's weight.
    pub ledger: Ledger,
    /// The `f32` that an amax is mapped to: the scale is `goal / amax`.
    pub goal: u32,
    pub is_e5m2: u32,
    pub has_squares: u32,
    pub is_power_of_two: u32,
    pub is_stochastic: u32,
    pub epsilon: u32,
    /// The `f32` that replaces a scale that overflows.
    pub cap: u32,
    pub unused: u32,
    pub keys: Keys,
}

// SAFETY: every field is an integer, and the 32-bit fields come in pairs, so the struct has no padding.
unsafe impl Plain for Job {}

impl Job {
    #[inline(always)]
    pub(super) fn scale(&self, amax: f32) -> f32 {
        let epsilon = f32::from_bits(self.epsilon);
        let amax = if amax < epsilon { epsilon } else { amax };
        rule::fp8_scale(amax, f32::from_bits(self.goal), f32::from_bits(self.cap), self.is_power_of_two != 0)
    }
}
