//! What the host works out for a launch. Pairs are along W and then H, the order of a tensor map.

use core::mem::offset_of;
use core::ops::Range;

use crate::divisor::Divisor;
use crate::instruction::wgmma::Descriptor;
use crate::packed::{Packed, Plain};

/// The rows that a warp has of a band.
pub const SLOT_CHANNELS: u32 = 16;
/// Those of the tallest tile.
pub const MOST_SLOTS: usize = 64;
/// Those of a stage.
pub const MOST_STEPS: usize = 16;

/// All that a variant learns of its problem.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Geometry {
    pub cuts: Cuts,
    pub walk: Walk,
    pub reading: Reading,
    pub tables: Tables,
}

/// How dW is cut into tiles.
///
/// A *bundle* is a run of groups that are multiplied as if they were one. What pairs two of its groups is dropped.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Cuts {
    /// The tiles of all bundles.
    pub tiles: Divisor,
    /// Those of a bundle, the fastest axis first: along dy's channels, the taps, and x's channels.
    pub counts: [Divisor; 4],
    /// A tile's taps.
    pub taps: [Divisor; 2],
    /// Its slots for each tap, and in all.
    pub tap_slots: Divisor,
    pub slots: u32,
    /// Its columns.
    pub cols: u32,
    /// The channels of x and of dy in a bundle, and those of a group.
    pub bundle: [u32; 2],
    pub group: [Divisor; 2],
    /// A tile starts at a multiple of this many channels, a power of two, since TMA starts at one of 16 bytes.
    pub alignment: u32,
    /// All of x's channels, and the filter's taps.
    pub channels: u32,
    pub filter: [u32; 2],
}

/// Where a tile starts.
#[derive(Clone, Copy)]
pub struct Corner {
    /// A channel of x, and one of dy.
    pub channels: [u32; 2],
    pub tap: [u32; 2],
    /// The first channel of x in its bundle.
    bundle_start: u32,
}

impl Cuts {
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

    /// A slot's first channel and its tap, counted from its tile's.
    #[inline(always)]
    pub fn slot(&self, slot: u32) -> (u32, [u32; 2]) {
        let (tap, sixteenth) = self.tap_slots.divide(slot);
        let (down, across) = self.taps[0].divide(tap);
        (sixteenth * SLOT_CHANNELS, [across, down])
    }

    /// The channels of dy that some of `channels` of x pair with at a tap, if the tile's bundle has any of them.
    #[inline(always)]
    pub fn partners(&self, corner: &Corner, channels: Range<u32>, tap: [u32; 2]) -> Range<u32> {
        let first = channels.start.max(corner.bundle_start);
        let end = channels.end.min(corner.bundle_start + self.bundle[0]).min(self.channels);
        let exists = (first < end) & (tap[0] < self.filter[0]) & (tap[1] < self.filter[1]);
        let groups = [self.group[0].divide(first).0, self.group[0].divide(end.max(1) - 1).0 + 1];
        groups[0] * self.group[1].value..if exists { groups[1] * self.group[1].value } else { 0 }
    }

    /// The columns of a tile that count for a slot. The rest of its sums need never be written.
    #[inline(always)]
    pub fn needed(&self, corner: &Corner, slot: u32) -> Range<u32> {
        let (channel, [across, down]) = self.slot(slot);
        let first = corner.channels[0] + channel;
        let all = self.partners(corner, first..first + SLOT_CHANNELS, [corner.tap[0] + across, corner.tap[1] + down]);
        all.start.saturating_sub(corner.channels[1])..all.end.saturating_sub(corner.channels[1])
    }
}

/// How the sum is cut into boxes and parts, and where a box's pixels come from.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Walk {
    /// The parts of all tiles.
    pub shares: u32,
    /// The boxes of a part, and the number of first parts that have one more.
    pub part_boxes: u32,
    pub longer_parts: u32,
    /// The boxes along the two fastest axes: W and H for NHWC, and N and W for CHWN.
    pub counts: [Divisor; 2],
    /// A box's images, columns and rows.
    pub extents: [u32; 3],
    pub stride: [u32; 2],
    pub dilation: [u32; 2],
    pub padding: [u32; 2],
    /// Of x and of dy.
    pub panels: [Panels; 2],
    /// What all their copies bring.
    pub bytes: u32,
}

/// The copies of one operand into a stage, each with the next channels.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Panels {
    pub count: u32,
    pub channels: u32,
    pub first_byte: u32,
    pub pitch_bytes: u32,
}

/// How the consumers read a stage.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Reading {
    pub steps: u32,
    pub slots: u32,
    /// The address bits that the swizzle flips, for x and for dy.
    pub swizzles: [u32; 2],
    /// The bytes from a step's first pixel to its fifth, in x and in dy.
    pub four_pixels: [u32; 2],
    /// dy's first step, in a stage at address 0.
    pub descriptor: Descriptor,
}

/// Offsets in a stage before the swizzle. A lane's line of a fragment lies at the sum of three.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Tables {
    /// In x and in dy.
    pub steps: [[u32; 2]; MOST_STEPS],
    pub lanes: [[u32; 2]; 32],
    /// Those beyond the tile's own must point into the patch too.
    pub slots: [u32; MOST_SLOTS],
    /// Each 16 channels of dy, for a portable tile.
    pub columns: [u32; 8],
}

// SAFETY: each is made of `u32`s.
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

/// The channel, of 16, at a place among a slot's rows or among 16 columns. Transposed bytes come even ones first.
#[inline(always)]
pub fn channel_at(place: u32, is_transposed_bytes: bool) -> u32 {
    if is_transposed_bytes { place % 8 * 2 + place / 8 } else { place }
}
