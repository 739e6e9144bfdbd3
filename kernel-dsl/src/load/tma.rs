//! The layout of an operand's tile in a stage, and the TMA copies that put it there.
//!
//! A stage holds A's tile and then B's, each 128 bytes deep in K. A K-major tile has one 128-byte line for each row of
//! A or column of B. An M- or N-major tile is a series of panels, each one K block high and 128 bytes wide, or 64 or 32
//! bytes if only that divides the tile. The swizzle is as wide as a line or a panel.

use crate::descriptor::{Order, TileSpec};
use crate::element::{DType, Element};
use crate::instruction::SharedAddr;
use crate::instruction::bulk::{self, TensorMap};
use crate::instruction::wgmma::{self, Descriptor};
use crate::schedule::work::Window;
use crate::tensor::map::PlainMap;
use crate::tensor::tiling::{K_BLOCK_BYTES, Tiling};

/// How one operand's tile is cut into TMA boxes. The host encodes the tensor map from it.
#[derive(Clone, Copy)]
pub struct OperandBox {
    /// Whether K is the contiguous axis.
    pub k_major: bool,
    /// The elements of K in a stage.
    pub depth: u32,
    /// Whether TMA loads it. If not, the kernel takes a `PlainMap`.
    pub is_mapped: bool,
    /// The tile's rows (A) or columns (B).
    pub(crate) extent: u32,
    /// The blocks of the cluster that need the same tile. Each loads a part, and multicasts it.
    sharers: u32,
    /// Whether the copies may signal the barrier of the other block of a CTA pair.
    is_in_pair: bool,
}

impl OperandBox {
    #[inline(always)]
    const fn new(tile: TileSpec, dtype: DType, k_major: bool, extent: u32, sharers: u32) -> Self {
        let (depth, is_in_pair) = (K_BLOCK_BYTES / dtype.bytes() as u32, tile.is_pair());
        let sharers = if is_in_pair { 1 } else { sharers };
        Self { k_major, depth, is_mapped: tile.uses_tma(), extent, sharers, is_in_pair }
    }

    /// The boxes of A\[M, K\].
    #[inline(always)]
    pub const fn lhs(tile: TileSpec, dtype: DType, order: Order) -> Self {
        Self::new(tile, dtype, matches!(order, Order::RowMajor), tile.rows, tile.cluster[1])
    }

    /// The boxes of B\[K, N\].
    #[inline(always)]
    pub const fn rhs(tile: TileSpec, dtype: DType, order: Order) -> Self {
        Self::new(tile, dtype, matches!(order, Order::ColMajor), tile.staged_cols(), tile.cluster[0])
    }

    /// A box's extent along the contiguous axis.
    #[inline(always)]
    pub(crate) const fn width(self) -> u32 {
        if self.k_major { self.depth } else { 1 << (self.extent | self.depth).trailing_zeros() }
    }

    /// A box's width in bytes.
    #[inline(always)]
    pub const fn swizzle_bytes(self) -> u32 {
        self.width() * (K_BLOCK_BYTES / self.depth)
    }

    /// Whether the sharing blocks each load whole panels. If the panels do not divide evenly, each loads part of K.
    #[inline(always)]
    const fn splits_panels(self) -> bool {
        (self.extent / self.width()).is_multiple_of(self.sharers)
    }

    /// A box's extent along the contiguous axis, and along the other.
    #[inline(always)]
    pub const fn dims(self) -> [u32; 2] {
        match (self.k_major, self.splits_panels()) {
            (true, _) => [self.depth, self.extent / self.sharers],
            (false, true) => [self.width(), self.depth],
            (false, false) => [self.width(), self.depth / self.sharers],
        }
    }

    /// The coordinates of a tile along K and along the map's third axis.
    ///
    /// For a group along K of an M- or N-major operand, the map's second axis is one stage deep, and its third advances
    /// one index of K. A stage that the group does not fill starts at a negative coordinate, so TMA pads it with zeros.
    #[inline(always)]
    pub(crate) fn k_and_batch(self, from: Source) -> [u32; 2] {
        let done = from.k_block * self.depth;
        match from.window {
            None => [done, from.batch],
            Some(window) if self.k_major => [window.first + done, u32::from(done >= window.len)],
            Some(window) => {
                [window.len.saturating_sub(done).min(self.depth).wrapping_sub(self.depth), window.first + done]
            }
        }
    }

    /// Issues the TMA copies of one `part` of the tile, to this block alone or multicast to the blocks in `mask`.
    #[inline(always)]
    #[track_caller]
    pub(crate) unsafe fn load(self, from: Source, to: SharedAddr, full: SharedAddr, part: u32, mask: Option<u16>) {
        let ([k, batch], box_rows) = (self.k_and_batch(from), self.dims()[1]);
        let (panels, row_bytes) = (self.extent / self.width(), self.swizzle_bytes());
        let boxes = match (self.k_major, self.splits_panels()) {
            (true, _) => 1,
            (false, true) => panels / self.sharers,
            (false, false) => panels,
        };
        for index in 0..boxes {
            let (row, at) = if self.k_major {
                (part * box_rows, [k, from.start + part * box_rows, batch])
            } else {
                let (panel, k_row) =
                    if self.splits_panels() { (part * boxes + index, 0) } else { (index, part * box_rows) };
                (panel * self.depth + k_row, [from.start + panel * self.width(), k.wrapping_add(k_row), batch])
            };
            // SAFETY: the caller owns the stage in every block of the mask, and TMA clips to the tensor.
            unsafe {
                match mask.filter(|_| self.sharers > 1) {
                    Some(mask) => bulk::load_multicast(to + row * row_bytes, from.map, at, full, mask),
                    None if self.is_in_pair => bulk::load_in_pair(to + row * row_bytes, from.map, at, full),
                    None => bulk::load(to + row * row_bytes, from.map, at, full),
                }
            }
        }
    }

    /// The wgmma operand at the start of a tile.
    #[inline(always)]
    pub(crate) fn descriptor(self, tile: SharedAddr) -> Descriptor {
        let panel_bytes = if self.k_major { 16 } else { self.depth * self.swizzle_bytes() };
        Descriptor::new(tile, self.swizzle_bytes(), panel_bytes, 8 * self.swizzle_bytes())
    }

    /// The bytes from one wgmma's slice of K to the next.
    #[inline(always)]
    pub(crate) const fn step_bytes(self) -> u32 {
        if self.k_major { wgmma::DEPTH_BYTES } else { self.width() * wgmma::DEPTH_BYTES }
    }
}

#[derive(Clone, Copy)]
pub struct Source {
    pub map: TensorMap,
    pub plain: PlainMap,
    /// The first row of A or column of B.
    pub start: u32,
    pub k_block: u32,
    pub batch: u32,
    pub(crate) window: Option<Window>,
    pub shares_b: bool,
}

#[inline(always)]
pub(crate) const fn boxes<T: Tiling, I: wgmma::Inputs>() -> (OperandBox, OperandBox) {
    let a_order = if I::TRANSPOSE_A { Order::ColMajor } else { Order::RowMajor };
    let b_order = if I::TRANSPOSE_B { Order::RowMajor } else { Order::ColMajor };
    (OperandBox::lhs(T::SPEC, I::A::DTYPE, a_order), OperandBox::rhs(T::SPEC, I::B::DTYPE, b_order))
}

/// Bytes of A's and B's tiles in a stage of a GEMM whose weights are not quantised. Any block scales follow them.
#[inline(always)]
pub(crate) const fn operand_bytes<T: Tiling>() -> u32 {
    (T::SPEC.rows + T::SPEC.staged_cols()) * K_BLOCK_BYTES
}
