//! Input matrices, and how their tiles lie in a stage.
//!
//! A stage holds A's tile and then B's, each 128 bytes deep. If K is contiguous, a tile is one row of 128 bytes for each row
//! of A or column of B. Otherwise it is a series of panels, each one K block high and 128 bytes of M or N wide; or 64 or 32
//! bytes, if only that divides the tile. The swizzle is as wide as a row or a panel.

use core::marker::PhantomData;

use super::block::{place_in_cluster, prefetch};
use super::chunks::PlainMap;
use super::pipeline::Slot;
use super::schedule::{Window, Work};
use super::tiling::{K_BLOCK_BYTES, Tiling};
use crate::descriptor::{Order, TileSpec};
use crate::instruction::bulk::{self, TensorMap};
use crate::instruction::wgmma::{self, Descriptor};
use crate::instruction::{SharedAddr, copy, mbarrier, warp};
use crate::parameter::{Kind, Parameter, Reader};
use crate::{DType, Operand, bf16, e4m3, e5m2, f16, tf32};

/// Which axis of a matrix is contiguous, as a type.
pub trait Layout: 'static {
    /// The same as a value.
    const ORDER: Order;
}

/// Each row is contiguous.
pub struct RowMajor;

/// Each column is contiguous.
pub struct ColMajor;

impl Layout for RowMajor {
    const ORDER: Order = Order::RowMajor;
}

impl Layout for ColMajor {
    const ORDER: Order = Order::ColMajor;
}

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
    pub(super) extent: u32,
    /// The blocks that need the same tile. Each loads a part, and multicasts it.
    sharers: u32,
}

impl OperandBox {
    /// The boxes of A\[M, K\].
    #[inline(always)]
    pub const fn lhs(tile: TileSpec, dtype: DType, order: Order) -> Self {
        let depth = K_BLOCK_BYTES / dtype.bytes() as u32;
        Self {
            k_major: matches!(order, Order::RowMajor),
            depth,
            is_mapped: !tile.is_portable(),
            extent: tile.rows,
            sharers: tile.cluster[1],
        }
    }

    /// The boxes of B\[K, N\].
    #[inline(always)]
    pub const fn rhs(tile: TileSpec, dtype: DType, order: Order) -> Self {
        let depth = K_BLOCK_BYTES / dtype.bytes() as u32;
        Self {
            k_major: matches!(order, Order::ColMajor),
            depth,
            is_mapped: !tile.is_portable(),
            extent: tile.cols,
            sharers: tile.cluster[0],
        }
    }

    /// A box's extent along the contiguous axis.
    #[inline(always)]
    const fn width(self) -> u32 {
        if self.k_major { self.depth } else { 1 << (self.extent | self.depth).trailing_zeros() }
    }

    /// A box's width in bytes.
    #[inline(always)]
    pub const fn swizzle_bytes(self) -> u32 {
        self.width() * (K_BLOCK_BYTES / self.depth)
    }

    /// The sharers split the panels if they divide evenly, and otherwise each panel's depth.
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
    /// For a window with a line to each index of K, the map has one stage's lines in a plane, and a plane starts at every
    /// line. A stage that the window does not fill starts before the plane does, so that zeros come first in it.
    #[inline(always)]
    pub(super) fn k_and_plane(self, from: Source) -> [u32; 2] {
        let done = from.k_block * self.depth;
        match from.window {
            None => [done, from.plane],
            Some(window) if self.k_major => [window.first + done, u32::from(done >= window.len)],
            Some(window) => {
                [window.len.saturating_sub(done).min(self.depth).wrapping_sub(self.depth), window.first + done]
            }
        }
    }

    /// Issues a `part` of the tile, to this block alone or to those in `mask`.
    #[inline(always)]
    #[track_caller]
    pub(super) unsafe fn load(self, from: Source, to: SharedAddr, full: SharedAddr, part: u32, mask: Option<u16>) {
        let ([k, plane], box_rows) = (self.k_and_plane(from), self.dims()[1]);
        let (panels, row_bytes) = (self.extent / self.width(), self.swizzle_bytes());
        let boxes = match (self.k_major, self.splits_panels()) {
            (true, _) => 1,
            (false, true) => panels / self.sharers,
            (false, false) => panels,
        };
        for index in 0..boxes {
            let (row, at) = if self.k_major {
                (part * box_rows, [k, from.start + part * box_rows, plane])
            } else {
                let (panel, k_row) =
                    if self.splits_panels() { (part * boxes + index, 0) } else { (index, part * box_rows) };
                (panel * self.depth + k_row, [from.start + panel * self.width(), k.wrapping_add(k_row), plane])
            };
            // SAFETY: the caller owns the stage in every block of the mask, and TMA clips to the tensor.
            unsafe {
                match mask.filter(|_| self.sharers > 1) {
                    Some(mask) => bulk::load_multicast(to + row * row_bytes, from.map, at, full, mask),
                    None => bulk::load(to + row * row_bytes, from.map, at, full),
                }
            }
        }
    }

    /// The wgmma operand at the start of a tile.
    #[inline(always)]
    pub(super) fn descriptor(self, tile: SharedAddr) -> Descriptor {
        let panel_bytes = if self.k_major { 16 } else { self.depth * self.swizzle_bytes() };
        Descriptor::new(tile, self.swizzle_bytes(), panel_bytes, 8 * self.swizzle_bytes())
    }

    /// The bytes from one wgmma's slice of K to the next.
    #[inline(always)]
    const fn step_bytes(self) -> u32 {
        if self.k_major { wgmma::DEPTH_BYTES } else { self.width() * wgmma::DEPTH_BYTES }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Source {
    map: TensorMap,
    pub plain: PlainMap,
    /// The first row of A or column of B.
    pub start: u32,
    k_block: u32,
    plane: u32,
    window: Option<Window>,
    shares_b: bool,
}

/// A tile of the matrix `M` in global memory, ready to be loaded. What lies beyond the matrix reads as zero.
pub struct OperandTile<M>(Source, PhantomData<M>);

impl<M> OperandTile<M> {
    #[inline(always)]
    pub(super) fn source(self) -> Source {
        self.0
    }
}

macro_rules! matrices {
    ($($(#[$doc:meta])* $name:ident $extent:ident $axis:ident;)*) => {$(
        $(#[$doc])*
        pub struct $name<E, L> {
            map: TensorMap,
            plain: PlainMap,
            $extent: u32,
            planes: u32,
            types: PhantomData<(E, L)>,
        }

        impl<E: Operand, L: Layout> $name<E, L> {
            /// Its extent across K.
            #[inline(always)]
            pub fn $extent(&self) -> u32 {
                self.$extent
            }

            /// The tile that `work` needs for one block of K.
            #[inline(always)]
            pub fn tile(&self, work: &Work, k_block: u32) -> OperandTile<Self> {
                // A tensor map cannot be empty, so an empty matrix is read beyond the map's edge.
                let plane = work.plane() * u32::from(self.planes > 1) + u32::from(self.planes == 0);
                let (start, window, shares_b) = (work.$axis(), work.window(), work.shares_b());
                OperandTile(Source { map: self.map, plain: self.plain, start, k_block, plane, window, shares_b }, PhantomData)
            }
        }

        // SAFETY: it reads the words of its kind.
        unsafe impl<E: Operand, L: Layout> Parameter for $name<E, L> {
            const KIND: Kind = Kind::$name(E::DTYPE, L::ORDER);

            #[inline(always)]
            unsafe fn read(words: &mut Reader<'_>) -> Self {
                let plain = words.plain_map();
                let (map, $extent, planes) = words.operand();
                prefetch(map);
                Self { map, plain, $extent, planes, types: PhantomData }
            }
        }
    )*};
}

matrices! {
    /// The left factor, A\[M, K\], with elements `E` in layout `L`.
    Lhs rows row;
    /// The right factor, B\[K, N\], with elements `E` in layout `L`.
    Rhs cols col;
}

/// Holds for a pair of factors that one wgmma can take.
#[diagnostic::on_unimplemented(
    message = "tensor cores cannot multiply `{Self}` by `{B}`",
    label = "use f16 with f16, bf16 with bf16, or two 8-bit or like 32-bit types with A `RowMajor` and B `ColMajor`"
)]
pub trait Multiplies<B> {}

macro_rules! multiplies {
    ($($wide:ty),*; $(($a:ty, $b:ty)),*) => {
        $(impl<LA: Layout, LB: Layout> Multiplies<Rhs<$wide, LB>> for Lhs<$wide, LA> {})*
        $(impl Multiplies<Rhs<$b, ColMajor>> for Lhs<$a, RowMajor> {})*
    };
}

multiplies!(f16, bf16; (e4m3, e4m3), (e4m3, e5m2), (e5m2, e4m3), (e5m2, e5m2), (f32, f32), (tf32, tf32));

/// What a pipeline carries for a product: a tile of `A`, an [`Lhs`], and a tile of `B`, an [`Rhs`].
pub struct Operands<A, B>(PhantomData<(A, B)>);

impl<A: Operand, LA: Layout, B: Operand, LB: Layout> wgmma::Inputs for Operands<Lhs<A, LA>, Rhs<B, LB>> {
    type A = A;
    type B = B;
    const TRANSPOSE_A: bool = matches!(LA::ORDER, Order::ColMajor);
    const TRANSPOSE_B: bool = matches!(LB::ORDER, Order::RowMajor);
}

#[inline(always)]
pub(super) const fn boxes<T: Tiling, I: wgmma::Inputs>() -> (OperandBox, OperandBox) {
    use crate::Element;
    let a_order = if I::TRANSPOSE_A { Order::ColMajor } else { Order::RowMajor };
    let b_order = if I::TRANSPOSE_B { Order::RowMajor } else { Order::ColMajor };
    (OperandBox::lhs(T::SPEC, I::A::DTYPE, a_order), OperandBox::rhs(T::SPEC, I::B::DTYPE, b_order))
}

impl<T: Tiling, A: Operand, LA: Layout, B: Operand, LB: Layout> Slot<T, Operands<Lhs<A, LA>, Rhs<B, LB>>> {
    /// Starts copying two tiles into the stage. The blocks of a cluster share the copying of a common tile.
    #[inline(always)]
    #[track_caller]
    pub fn load(self, a: OperandTile<Lhs<A, LA>>, b: OperandTile<Rhs<B, LB>>)
    where
        Lhs<A, LA>: Multiplies<Rhs<B, LB>>,
    {
        self.duty.done();
        let (a_box, b_box) = const {
            let (a_box, b_box) = boxes::<T, Operands<Lhs<A, LA>, Rhs<B, LB>>>();
            assert!(
                b_box.is_mapped || b_box.swizzle_bytes() == K_BLOCK_BYTES,
                "on sm_80 a `RowMajor` B needs a tile whose width is a multiple of 64: change the tile, or use `ColMajor`"
            );
            (a_box, b_box)
        };
        if const { T::SPEC.is_portable() } {
            // SAFETY: the slot shows that the stage is released, and each of the producer's threads holds one.
            unsafe {
                a_box.copy(a.0, self.data);
                b_box.copy(b.0, self.data + T::SPEC.rows * K_BLOCK_BYTES);
                copy::arrive_when_done(self.landed);
            }
            return;
        }
        let ([along_m, along_n], [m, n]) = (T::SPEC.cluster, place_in_cluster::<T>());
        let same_rows = (0..along_n).fold(0, |mask, n| mask | 1 << (n * along_m)) << m;
        let same_cols = ((1 << along_m) - 1) << (n * along_m);
        // SAFETY: the slot shows that the whole cluster has released the stage. The count is of whole boxes, with
        // their zero fill, whichever block sends them.
        unsafe {
            if self.is_whole_warp && !warp::elect() {
                return;
            }
            mbarrier::arrive_expecting(self.landed, T::SPEC.operand_bytes());
            a_box.load(a.0, self.data, self.landed, n, Some(same_rows));
            let b_data = self.data + T::SPEC.rows * K_BLOCK_BYTES;
            if along_m == 1 || b.0.shares_b {
                b_box.load(b.0, b_data, self.landed, m, Some(same_cols));
            } else {
                for part in 0..along_m {
                    b_box.load(b.0, b_data, self.landed, part, None);
                }
            }
        }
    }
}

/// Starts the wgmmas that multiply one stage's 64 rows from `row` by its `W::COLS` columns from `col`.
///
/// # Safety
///
/// The stage is full, the whole warpgroup calls it after a wgmma fence, and `sums` stay untouched until the wait.
#[inline(always)]
#[track_caller]
pub(super) unsafe fn multiply<T: Tiling, I: wgmma::Inputs, W: wgmma::Wgmma>(
    sums: &mut [f32],
    stage: SharedAddr,
    [row, col]: [u32; 2],
    accumulate: bool,
) {
    let (a_box, b_box) = const {
        let (a_box, b_box) = boxes::<T, I>();
        assert!(
            b_box.k_major || W::COLS.is_multiple_of(b_box.width()),
            "this tile is promoted in pieces that would split the TMA boxes of a `RowMajor` B: use another width, or `ColMajor`"
        );
        (a_box, b_box)
    };
    let a = a_box.descriptor(stage).offset(row * K_BLOCK_BYTES);
    let b = b_box.descriptor(stage).offset((T::SPEC.rows + col) * K_BLOCK_BYTES);
    for step in 0..K_BLOCK_BYTES / wgmma::DEPTH_BYTES {
        let (a, b) = (a.offset(step * a_box.step_bytes()), b.offset(step * b_box.step_bytes()));
        // SAFETY: the caller's promise.
        unsafe { W::multiply::<I>(sums, a, b, accumulate || step > 0) };
    }
}
