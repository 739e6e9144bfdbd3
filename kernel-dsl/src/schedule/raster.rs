//! Rasterisation: the order in which the tiles of an output are numbered.
//!
//! The output is divided into groups of neighbouring rows of tiles, or of columns. Tiles are numbered across the narrow
//! side of a group first, and the groups are walked back and forth. The tiles in flight therefore cover a compact
//! rectangle, and the next wave reads the same part of one operand again.

use core::ops::Range;

use crate::divisor::Divisor;

/// The rasterisation order (threadblock swizzle) that the host chose. A tile here is a whole cluster's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RasterOrder {
    /// Whether a group is made of columns of tiles, and so keeps its part of B in the L2. Otherwise it keeps rows of A.
    pub groups_columns: bool,
    /// The rows or columns of tiles in a group.
    pub group: u32,
}

/// A rasterisation order, with its divisors precomputed for the device.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Raster {
    matrix_tiles: Divisor,
    group_tiles: Divisor,
    width: Divisor,
    last_width: Divisor,
    full_groups: u32,
    /// The tiles along a group.
    length: u32,
    /// All ones if the groups are of columns, and otherwise zero.
    swap_mask: u32,
}

impl Raster {
    /// For outputs of `down` by `across` tiles.
    pub fn new([down, across]: [u32; 2], order: RasterOrder) -> Self {
        let (grouped, length) = if order.groups_columns { (across, down) } else { (down, across) };
        let width = order.group.clamp(1, grouped.max(1));
        Self {
            matrix_tiles: Divisor::new(down * across),
            group_tiles: Divisor::new(width * length),
            width: Divisor::new(width),
            last_width: Divisor::new(grouped % width),
            full_groups: grouped / width,
            length,
            swap_mask: if order.groups_columns { u32::MAX } else { 0 },
        }
    }

    /// A tile's batch index, and its row and column of tiles.
    #[inline(always)]
    pub fn place(&self, tile: u32) -> (u32, [u32; 2]) {
        let (batch, tile) = self.matrix_tiles.divide(tile);
        let (group, in_group) = self.group_tiles.divide(tile);
        let (full, last) = (self.width.divide(in_group), self.last_width.divide(in_group));
        let (step, offset) = if group < self.full_groups { full } else { last };
        let (grouped, along) = (group * self.width.value + offset, self.along(group, step));
        // A branch here makes the largest portable tile spill.
        let swap = (grouped ^ along) & self.swap_mask;
        (batch, [grouped ^ swap, along ^ swap])
    }

    /// Odd groups are walked backwards, so that they start with what the group before has left in the L2.
    #[inline(always)]
    fn along(&self, group: u32, step: u32) -> u32 {
        if group.is_multiple_of(2) { step } else { self.length - 1 - step }
    }

    /// For an order that groups rows: the tiles in a row of the output.
    #[inline(always)]
    pub fn across(&self) -> u32 {
        self.length
    }

    /// For an order that groups rows: a tile's position in an output `down` tiles high, and its raster group's rows.
    #[inline(always)]
    pub fn place_among(&self, down: u32, tile: u32) -> ([u32; 2], Range<u32>) {
        let (group, in_group) = self.group_tiles.divide(tile);
        let top = group * self.width.value;
        let height = (down - top).min(self.width.value).max(1);
        let step = in_group / height;
        ([top + in_group - step * height, self.along(group, step)], top..top + height)
    }
}
