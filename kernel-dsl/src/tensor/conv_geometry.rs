//! The geometry of a weight-gradient launch, which the host computes. Pairs are (W, H), as in a tensor map.
//!
//! The kernel is an implicit GEMM: M is (filter tap, channel of x), N is the channels of dy, and K is the pixels. A
//! stage holds a *box* of dy's pixels and the *patch* of x under it. A *slot* is 16 channels of x at one tap, and a
//! *step* is the pixels that one tensor-core instruction sums.

use core::mem::offset_of;
use core::ops::Range;

use crate::divisor::Divisor;
use crate::instruction::wgmma::Descriptor;
use crate::packed::{Packed, Plain};

/// The channels of x in a slot, which are the accumulator rows that a warp holds in one band.
pub const SLOT_CHANNELS: u32 = 16;
/// The number of slots in the tallest tile.
pub const MAX_SLOTS: usize = 64;
/// The most K steps in a stage.
pub const MAX_STEPS: usize = 16;

/// Everything that a kernel knows about its convolution.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Geometry {
    /// The tiles of dW.
    pub cuts: Cuts,
    /// The K-splits, and the producer's copies.
    pub walk: Walk,
    /// The consumers' view of a stage.
    pub reading: Reading,
    /// The consumers' offsets in a stage.
    pub tables: Tables,
}

/// How dW is divided into tiles.
///
/// A *bundle* is several neighbouring groups that are multiplied as one. Products across groups are discarded.
#[derive(Clone, Copy, Debug, crate::Parameter)]
#[repr(C)]
pub struct Cuts {
    /// The number of tiles, over all bundles.
    pub tiles: Divisor,
    /// A bundle's tiles along dy's channels (the fastest axis), the taps along W and H, and x's channels.
    pub counts: [Divisor; 4],
    /// The filter taps in a tile.
    pub taps: [Divisor; 2],
    /// A tile's slots for each tap.
    pub tap_slots: Divisor,
    /// A tile's slots, over all its taps.
    pub slots: u32,
    /// A tile's columns, which are channels of dy.
    pub cols: u32,
    /// The channels of x and of dy in a bundle.
    pub bundle: [u32; 2],
    /// The channels of x and of dy in a group.
    pub group: [Divisor; 2],
    /// A tile's first channels are multiples of this power of two, because a TMA box must start 16-byte aligned.
    pub alignment: u32,
    /// The channels of x, over all groups.
    pub channels: u32,
    /// The filter's extents, in taps.
    pub filter: [u32; 2],
}

/// Where a tile starts.
#[derive(Clone, Copy)]
pub struct Corner {
    /// The first channel of x, and the first of dy.
    pub channels: [u32; 2],
    /// The first filter tap.
    pub tap: [u32; 2],
    /// The first channel of x in its bundle.
    bundle_start: u32,
}

impl Cuts {
    /// The first channels and tap of tile number `tile`.
    #[inline(always)]
    pub fn corner(&self, tile: u32) -> Corner {
        let (mut bundle, mut digits) = (tile, [0; 4]);
        for (digit, count) in digits.iter_mut().zip(&self.counts) {
            (bundle, *digit) = count.divide(bundle);
        }
        let start = |operand: usize| (bundle * self.bundle[operand]) & self.alignment.wrapping_neg();
        Corner {
            channels: [start(0) + digits[3] * self.tap_slots.value * SLOT_CHANNELS, start(1) + digits[0] * self.cols],
            tap: [digits[1] * self.taps[0].value, digits[2] * self.taps[1].value],
            bundle_start: bundle * self.bundle[0],
        }
    }

    /// A slot's first channel of x and its tap, relative to the tile's corner.
    #[inline(always)]
    pub fn slot(&self, slot: u32) -> (u32, [u32; 2]) {
        let (tap, sixteenth) = self.tap_slots.divide(slot);
        let (down, across) = self.taps[0].divide(tap);
        (sixteenth * SLOT_CHANNELS, [across, down])
    }

    /// The channels of dy that share a group with x's `channels`. It is empty outside the bundle or the filter.
    #[inline(always)]
    pub fn partners(&self, corner: &Corner, channels: Range<u32>, tap: [u32; 2]) -> Range<u32> {
        let first = channels.start.max(corner.bundle_start);
        let end = channels.end.min(corner.bundle_start + self.bundle[0]).min(self.channels);
        let exists = (first < end) & (tap[0] < self.filter[0]) & (tap[1] < self.filter[1]);
        let groups = [self.group[0].divide(first).0, self.group[0].divide(end.max(1) - 1).0 + 1];
        groups[0] * self.group[1].value..if exists { groups[1] * self.group[1].value } else { 0 }
    }

    /// The tile's columns that dW needs from `slot`. The slot's other partial sums need not be stored.
    #[inline(always)]
    pub fn needed(&self, corner: &Corner, slot: u32) -> Range<u32> {
        let (channel, [across, down]) = self.slot(slot);
        let first = corner.channels[0] + channel;
        let all = self.partners(corner, first..first + SLOT_CHANNELS, [corner.tap[0] + across, corner.tap[1] + down]);
        all.start.saturating_sub(corner.channels[1])..all.end.saturating_sub(corner.channels[1])
    }
}

/// How the GEMM's K, the pixels, is divided into boxes and K-splits, and how each box is loaded.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Walk {
    /// The number of work items: tiles times K-splits.
    pub shares: u32,
    /// The boxes in a K-split.
    pub part_boxes: u32,
    /// The number of leading K-splits that have one more box.
    pub longer_parts: u32,
    /// The number of boxes along the two fastest axes: W and H for NHWC, and N and W for CHWN.
    pub counts: [Divisor; 2],
    /// A box's images, columns and rows.
    pub extents: [u32; 3],
    /// The convolution's stride.
    pub stride: [u32; 2],
    /// The convolution's dilation.
    pub dilation: [u32; 2],
    /// The zero padding to the left of and above x.
    pub padding: [u32; 2],
    /// The copies of x and of dy.
    pub panels: [Panels; 2],
    /// The bytes that all copies into one stage transfer.
    pub bytes: u32,
}

/// The copies of one operand into a stage. Each *panel* is one copy, of the next range of channels.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Panels {
    /// The number of panels.
    pub count: u32,
    /// The channels in each panel.
    pub channels: u32,
    /// The first panel's offset in the stage.
    pub first_byte: u32,
    /// The stride between panels in the stage.
    pub pitch_bytes: u32,
}

/// How the consumers read a stage.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Reading {
    /// The K steps in a stage.
    pub steps: u32,
    /// The slots that a tile uses.
    pub slots: u32,
    /// The address bits that the swizzle flips, for x and for dy.
    pub swizzles: [u32; 2],
    /// The bytes from a step's first pixel to its fifth, in x and in dy.
    pub four_pixels: [u32; 2],
    /// The wgmma descriptor of dy's first step, for a stage at address 0.
    pub descriptor: Descriptor,
}

/// Byte offsets in a stage, before the swizzle. A lane reads at the sum of its step's, lane's and slot's or column's.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Tables {
    /// Each step's offset in x and in dy.
    pub steps: [[u32; 2]; MAX_STEPS],
    /// Each lane's offset in x and in dy.
    pub lanes: [[u32; 2]; 32],
    /// Each slot's offset in x. Entries beyond the tile's own slots must also point into the patch.
    pub slots: [u32; MAX_SLOTS],
    /// The offset of each 16 channels of dy, for an `sm_80` tile.
    pub columns: [u32; 8],
}

// SAFETY: these four types consist only of `u32`s, with no padding.
unsafe impl Plain for Geometry {}
// SAFETY: as above.
unsafe impl Plain for Cuts {}
// SAFETY: as above.
unsafe impl Plain for Walk {}
// SAFETY: as above.
unsafe impl Plain for Reading {}

/// The operands, as the tables number them.
pub(crate) const X: u32 = 0;
pub(crate) const DY: u32 = 1;

impl Packed<Geometry> {
    #[inline(always)]
    pub(crate) fn cuts(self) -> Cuts {
        self.field(offset_of!(Geometry, cuts)).get()
    }

    #[inline(always)]
    pub(crate) fn walk(self) -> Walk {
        self.field(offset_of!(Geometry, walk)).get()
    }

    #[inline(always)]
    pub(crate) fn reading(self) -> Reading {
        self.field(offset_of!(Geometry, reading)).get()
    }

    #[inline(always)]
    fn entry(self, table_offset: usize, index: u32) -> u32 {
        self.field(table_offset + 4 * index as usize).get()
    }

    #[inline(always)]
    pub(crate) fn step_offset(self, operand: u32, step: u32) -> u32 {
        self.entry(offset_of!(Geometry, tables.steps), 2 * step + operand)
    }

    #[inline(always)]
    pub(crate) fn lane_offset(self, operand: u32, lane: u32) -> u32 {
        self.entry(offset_of!(Geometry, tables.lanes), 2 * lane + operand)
    }

    #[inline(always)]
    pub(crate) fn slot_offset(self, slot: u32) -> u32 {
        self.entry(offset_of!(Geometry, tables.slots), slot)
    }

    #[inline(always)]
    pub(crate) fn column_offset(self, sixteenth: u32) -> u32 {
        self.entry(offset_of!(Geometry, tables.columns), sixteenth)
    }
}

/// The channel at index `place` among 16 rows or columns. Transposed fp8 operands have their even channels first.
#[inline(always)]
pub fn channel_at(place: u32, is_transposed_bytes: bool) -> u32 {
    if is_transposed_bytes { place % 8 * 2 + place / 8 } else { place }
}
