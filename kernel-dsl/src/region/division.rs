//! How a launch divides its output among thread groups. The host fills it in, and the kernel's entry point reads it.
#![allow(missing_docs, reason = "only the runtime uses it")]

use crate::descriptor::RegionSpec;
use crate::divisor::Divisor;
use crate::parameter::{Extent, Kind};
use crate::tensor::piece::PIECE_BYTES;

/// The most threads of one block that share a row. Each may then have 128 registers. A form with passes takes half as
/// many, and so has no such limit.
pub const MAX_ROW_THREADS: u32 = 512;
/// The largest cluster that a whole Hopper GPU can run.
pub const MAX_CLUSTER_BLOCKS: u32 = 16;

/// The output has four leading axes, the last of which holds the rows of a tile, and then its columns.
#[derive(Clone, Copy, Debug, crate::Parameter)]
pub struct Division {
    /// The sizes of the second, third and fourth axes. For a `Tile`, the last is the number of tiles down.
    pub leading: [Divisor; 3],
    /// The blocks that lie side by side along a row.
    pub across: Divisor,
    /// The size of the fourth axis, and the product of the four.
    pub rows: u32,
    pub all_rows: u32,
    pub cols: u32,
    /// Whether the blocks along a row form a cluster, which reduces it.
    pub is_clustered: bool,
    /// The pieces in which the threads go through a row. It is 1 if their registers hold the row.
    pub chunks: u32,
    /// How many rows ahead each block prefetches, or 0 for none.
    pub ahead: u32,
    /// The first element's distance from the start of an aligned vector, and what a step along each axis adds to it.
    pub skew: u32,
    pub skew_steps: [u32; 4],
}

const _: () = assert!(<Division as crate::parameter::Parameter>::KIND.words() <= Kind::Division.words());

/// The elements in one vector access of a kernel with these parameters: 16 bytes of the widest type that it streams.
pub const fn vector_len(spec: RegionSpec, kinds: &[Kind]) -> u32 {
    let (mut len, mut index) = (PIECE_BYTES, 0);
    while index < kinds.len() {
        if let Kind::Tensor(dtype, Extent::Matrix | Extent::Transposed | Extent::Table, _) = kinds[index].given()
            && len * dtype.bytes() as u32 > PIECE_BYTES
        {
            len = PIECE_BYTES / dtype.bytes() as u32;
        }
        index += 1;
    }
    let cols = if let Some([_, cols]) = spec.tile { cols } else { 0 };
    1 << (len | spec.values | cols).trailing_zeros()
}

impl Division {
    /// The index along each leading axis of row number `flat`, or of that row of tiles.
    #[inline(always)]
    pub(super) fn index(&self, flat: u32) -> [u32; 4] {
        let (rest, fourth) = self.leading[2].divide(flat);
        let (rest, third) = self.leading[1].divide(rest);
        let (first, second) = self.leading[0].divide(rest);
        [first, second, third, fourth]
    }
}
