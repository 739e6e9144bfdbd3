//! The GEMM operands A and B. `tma.rs` describes how their tiles lie in a stage.

use core::marker::PhantomData;

use super::tma::{OperandBox, Source, boxes, operand_bytes};
use crate::descriptor::Order;
use crate::element::Multiplicand;
use crate::instruction::bulk::TensorMap;
use crate::instruction::{SharedAddr, cluster, copy, mbarrier, warp, wgmma};
use crate::narrow_float::{bf16, e2m1x2, e4m3, e5m2, f16, tf32};
use crate::parameter::{Kind, Parameter, Reader};
use crate::pipeline::stages::Slot;
use crate::schedule::work::{Depth, Work};
use crate::tensor::layout::Position;
use crate::tensor::map::{PlainMap, prefetch_map};
use crate::tensor::tiling::{K_BLOCK_BYTES, Tiling, place_in_cluster};

/// Which axis of a matrix is contiguous, as a type.
pub trait Layout: 'static {
    /// The layout as a value.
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

/// A tile of the matrix `M` in global memory, ready to be loaded. What lies beyond the matrix reads as zero.
pub struct OperandTile<M, S = Source> {
    pub(crate) source: S,
    /// The tile's first row of A or column of B, and its first index of K.
    pub(crate) corner: Position,
    pub(crate) depth: Depth,
    matrix: PhantomData<M>,
}

impl<M, S> OperandTile<M, S> {
    #[inline(always)]
    pub(super) fn new(source: S, corner: Position, depth: Depth) -> Self {
        Self { source, corner, depth, matrix: PhantomData }
    }
}

/// Where a tile's elements come from.
pub trait TileSource {
    /// Whether the tile's lines lie at computed addresses, so that TMA cannot load it.
    const IS_INDIRECT: bool;

    /// The tile as TMA takes it, unless it is indirect.
    fn mapped(&self) -> Option<Source>;

    /// Starts this thread's `cp.async` copies of the tile.
    ///
    /// # Safety
    ///
    /// The producer's whole warpgroup calls it, and owns the stage.
    unsafe fn copy(&self, boxes: OperandBox, to: SharedAddr);
}

impl TileSource for Source {
    const IS_INDIRECT: bool = false;

    #[inline(always)]
    fn mapped(&self) -> Option<Source> {
        Some(*self)
    }

    #[inline(always)]
    #[track_caller]
    unsafe fn copy(&self, boxes: OperandBox, to: SharedAddr) {
        // SAFETY: the caller's contract is the same.
        unsafe { boxes.copy(*self, to) }
    }
}

macro_rules! matrices {
    ($($(#[$doc:meta])* $name:ident $extent:ident $axis:ident;)*) => {$(
        $(#[$doc])*
        pub struct $name<E, L> {
            map: TensorMap,
            plain: PlainMap,
            $extent: u32,
            batches: u32,
            k: u32,
            types: PhantomData<(E, L)>,
        }

        impl<E: Multiplicand, L: Layout> $name<E, L> {
            /// The operand's extent along M (for A) or N (for B).
            #[inline(always)]
            pub fn $extent(&self) -> u32 {
                self.$extent
            }

            /// The operand's K.
            #[inline(always)]
            pub fn depth(&self) -> Depth {
                Depth::of::<E>(self.k)
            }

            /// The tile that `work` needs for one block of K.
            #[inline(always)]
            pub fn tile(&self, work: &Work, k_block: u32) -> OperandTile<Self> {
                // A tensor map cannot be empty, so an empty matrix is read beyond the map's edge.
                let batch = work.plane() * u32::from(self.batches > 1) + u32::from(self.batches == 0);
                let (start, window, shares_b) = (work.$axis(), work.window(), work.shares_b());
                let source = Source { map: self.map, plain: self.plain, start, k_block, batch, window, shares_b };
                OperandTile::new(source, Position { row: start, col: k_block * Depth::block::<E>() }, self.depth())
            }
        }

        // SAFETY: `read` takes exactly the words that the runtime writes for this `Kind`.
        unsafe impl<E: Multiplicand, L: Layout> Parameter for $name<E, L> {
            const KIND: Kind = Kind::$name(E::DTYPE, L::ORDER);

            #[inline(always)]
            unsafe fn read(words: &mut Reader<'_>) -> Self {
                let plain = PlainMap::from_words(words.peek_map());
                let (map, [batches, $extent, k]) = words.operand();
                prefetch_map(map);
                Self { map, plain, $extent, batches, k, types: PhantomData }
            }
        }
    )*};
}

matrices! {
    /// The GEMM operand A\[M, K\], with elements `E` in layout `L`.
    Lhs rows row;
    /// The GEMM operand B\[K, N\], with elements `E` in layout `L`.
    Rhs cols col;
}

/// Holds for a pair of operands that the tensor cores can multiply.
#[diagnostic::on_unimplemented(
    message = "tensor cores cannot multiply `{Self}` by `{B}`",
    label = "use two f16 or two bf16; two fp8 types, two i8, two f32 or two tf32 need a `RowMajor` A and a `ColMajor` B"
)]
pub trait Multiplies<B> {}

macro_rules! multiplies {
    ($($wide:ty),*; $(($a:ty, $b:ty)),*) => {
        $(impl<LA: Layout, LB: Layout> Multiplies<Rhs<$wide, LB>> for Lhs<$wide, LA> {})*
        $(impl Multiplies<Rhs<$b, ColMajor>> for Lhs<$a, RowMajor> {})*
    };
}

multiplies!(f16, bf16; (e4m3, e4m3), (e4m3, e5m2), (e5m2, e4m3), (e5m2, e5m2), (f32, f32), (tf32, tf32), (i8, i8));

multiplies!(; (e2m1x2, e2m1x2));

/// The payload of a GEMM's pipeline: a tile of `A`, an [`Lhs`], and a tile of `B`, an [`Rhs`].
pub struct Operands<A, B>(PhantomData<(A, B)>);

impl<A: Multiplicand, LA: Layout, B: Multiplicand, LB: Layout> wgmma::Inputs for Operands<Lhs<A, LA>, Rhs<B, LB>> {
    type A = A;
    type B = B;
    const TRANSPOSE_A: bool = matches!(LA::ORDER, Order::ColMajor);
    const TRANSPOSE_B: bool = matches!(LB::ORDER, Order::RowMajor);
}

impl<T: Tiling, A: Multiplicand, LA: Layout, B: Multiplicand, LB: Layout> Slot<T, Operands<Lhs<A, LA>, Rhs<B, LB>>> {
    /// Starts copying two tiles into the stage. A tile that a cluster shares is loaded in parts, by TMA multicast.
    #[inline(always)]
    #[track_caller]
    pub fn load<SA: TileSource, SB: TileSource>(self, a: OperandTile<Lhs<A, LA>, SA>, b: OperandTile<Rhs<B, LB>, SB>)
    where
        Lhs<A, LA>: Multiplies<Rhs<B, LB>>,
    {
        self.duty.done();
        let (a_box, b_box) = const {
            let (a_box, b_box) = boxes::<T, Operands<Lhs<A, LA>, Rhs<B, LB>>>();
            assert!(
                !T::SPEC.uses_mma_sync() || b_box.swizzle_bytes() == K_BLOCK_BYTES,
                "on sm_80 a `RowMajor` B needs a tile whose width is a multiple of 64: change the tile, or use `ColMajor`"
            );
            assert!(
                !SB::IS_INDIRECT || b_box.swizzle_bytes() == K_BLOCK_BYTES,
                "a B that is gathered along K needs a tile whose width is a multiple of 64"
            );
            assert!(
                !T::SPEC.uses_tma() || T::SPEC.gather.is_some() || !(SA::IS_INDIRECT || SB::IS_INDIRECT),
                "a `Gathered` or `Im2col` operand needs a tile with `gather: A` or `gather: B`"
            );
            (a_box, b_box)
        };
        let (a, b, b_data) = (a.source, b.source, self.data + T::SPEC.rows * K_BLOCK_BYTES);
        // SAFETY: the slot shows that the whole cluster has released the stage, and each of the producer's threads holds
        // one. The expected bytes count whole boxes, zero fill included, whichever block sends them.
        unsafe {
            if const { T::SPEC.is_pair() } {
                if let (Some(a), Some(b)) = (a.mapped(), b.mapped())
                    && (!self.is_whole_warp || warp::elect())
                {
                    // The even block multiplies, so its barrier counts both blocks' bytes.
                    let ([rank, _], full) = (place_in_cluster::<T>(), cluster::address_in(0, self.full));
                    if rank == 0 {
                        mbarrier::arrive_expecting(self.full, 2 * operand_bytes::<T>());
                    }
                    a_box.load(a, self.data, full, 0, None);
                    b_box.load(Source { start: b.start + rank * b_box.extent, ..b }, b_data, full, 0, None);
                }
            } else if const { T::SPEC.uses_tma() } && self.is_first_warp && (!self.is_whole_warp || warp::elect()) {
                let ([along_m, along_n], [m, n]) = (T::SPEC.cluster, place_in_cluster::<T>());
                let same_rows = (0..along_n).fold(0, |mask, n| mask | 1 << (n * along_m)) << m;
                let same_cols = ((1 << along_m) - 1) << (n * along_m);
                let lines = u32::from(!SA::IS_INDIRECT) * T::SPEC.rows + u32::from(!SB::IS_INDIRECT) * T::SPEC.cols;
                mbarrier::arrive_expecting(self.full, lines * K_BLOCK_BYTES);
                if let Some(a) = a.mapped() {
                    a_box.load(a, self.data, self.full, n, Some(same_rows));
                }
                match b.mapped() {
                    Some(b) if along_m == 1 || b.shares_b => b_box.load(b, b_data, self.full, m, Some(same_cols)),
                    Some(b) => {
                        for part in 0..along_m {
                            b_box.load(b, b_data, self.full, part, None);
                        }
                    }
                    None => {}
                }
            }
            if const { T::SPEC.unified }
                && let (Some(a), Some(b)) = (a.mapped(), b.mapped())
            {
                // With no branch ahead of them, ptxas spreads the usual copies among the stage's MMAs.
                let copies = [a_box.tile_copy(a, self.data), b_box.tile_copy(b, b_data)];
                let is_inside = copies[0].is_inside() & copies[1].is_inside();
                copies[0].start_inside_if(is_inside);
                copies[1].start_inside_if(is_inside);
                if !is_inside {
                    copies[0].start_at_edge();
                    copies[1].start_at_edge();
                }
                copy::arrive_when_done(self.full);
            } else if const { !T::SPEC.uses_tma() || T::SPEC.gather.is_some() } {
                if const { !T::SPEC.uses_tma() || SA::IS_INDIRECT } {
                    a.copy(a_box, self.data);
                }
                if const { !T::SPEC.uses_tma() || SB::IS_INDIRECT } {
                    b.copy(b_box, b_data);
                }
                copy::arrive_when_done(self.full);
            }
        }
    }
}
