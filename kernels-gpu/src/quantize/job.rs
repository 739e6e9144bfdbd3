//! The parameters of a cast.

use tilewright_dsl::Plain;

use super::amax::{PerGroup, Scaling};
use super::dice::Keys;
use super::history::Ledger;
use super::prelude::Prelude;
use super::rule;
use super::tile::Source;

/// A copy. Its lines start at multiples of 16 bytes, and have room for whole segments.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Target {
    /// 0 if the copy is not wanted, or is empty.
    pub data: u64,
    /// Between planes and lines.
    pub data_strides_bytes: [u64; 2],
    pub scales: u64,
    /// Between planes, lines of blocks, and blocks.
    pub scale_strides_bytes: [u64; 3],
    /// Where the inverse of each group's tensor scale goes, or 0.
    pub inverse: u64,
    pub transforms: u32,
    /// Joins the random counter's first word, so that the copies draw different bits.
    pub stream: u32,
}

/// Floats travel as their bits.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Job {
    pub source: Source,
    pub prelude: Prelude,
    /// Those whose lines are the source's rows, and its columns.
    pub targets: [Target; 2],
    pub scaling: Scaling,
    /// Words to raise to each group's amax, unless that is infinite or NaN.
    pub record: PerGroup,
    /// Histories to take snapshots of, if the source is their layer's weight.
    pub ledger: Ledger,
    /// The `f32` that an amax is scaled to.
    pub goal: u32,
    pub is_e5m2: u32,
    pub has_squares: u32,
    pub is_power_of_two: u32,
    pub is_stochastic: u32,
    pub epsilon: u32,
    /// What stands for a scale that overflows.
    pub cap: u32,
    pub unused: u32,
    pub keys: Keys,
}

// SAFETY: it is made of integers, and those of 32 bits come in even numbers.
unsafe impl Plain for Job {}

impl Job {
    #[inline(always)]
    pub(super) fn scale(&self, amax: f32) -> f32 {
        let epsilon = f32::from_bits(self.epsilon);
        let amax = if amax < epsilon { epsilon } else { amax };
        rule::fp8_scale(amax, f32::from_bits(self.goal), f32::from_bits(self.cap), self.is_power_of_two != 0)
    }
}
