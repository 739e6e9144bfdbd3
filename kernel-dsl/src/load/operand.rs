//! The GEMM operands A and B. `tma.rs` describes how their tiles lie in a stage.

use core::marker::PhantomData;

use super::tma::{Source, boxes, operand_bytes};
use crate::descriptor::Order;
use crate::element::Operand;
use crate::instruction::bulk::TensorMap;
use crate::instruction::{copy, mbarrier, warp, wgmma};
use crate::narrow_float::{bf16, e4m3, e5m2, f16, tf32};
use crate::parameter::{Kind, Parameter, Reader};
use crate::pipeline::stages::Slot;
use crate::schedule::work::Work;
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
pub struct OperandTile<M>(Source, PhantomData<M>);

impl<M> OperandTile<M> {
    #[inline(always)]
    pub(crate) fn source(self) -> Source {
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
            batches: u32,
            types: PhantomData<(E, L)>,
        }

        impl<E: Operand, L: Layout> $name<E, L> {
            /// The operand's extent along M (for A) or N (for B).
            #[inline(always)]
            pub fn $extent(&self) -> u32 {
                self.$extent
            }

            /// The tile that `work` needs for one block of K.
            #[inline(always)]
            pub fn tile(&self, work: &Work, k_block: u32) -> OperandTile<Self> {
                // A tensor map cannot be empty, so an empty matrix is read beyond the map's edge.
                let batch = work.plane() * u32::from(self.batches > 1) + u32::from(self.batches == 0);
                let (start, window, shares_b) = (work.$axis(), work.window(), work.shares_b());
                OperandTile(Source { map: self.map, plain: self.plain, start, k_block, batch, window, shares_b }, PhantomData)
            }
        }

        // SAFETY: `read` takes exactly the words that the runtime writes for this `Kind`.
        unsafe impl<E: Operand, L: Layout> Parameter for $name<E, L> {
            const KIND: Kind = Kind::$name(E::DTYPE, L::ORDER);

            #[inline(always)]
            unsafe fn read(words: &mut Reader<'_>) -> Self {
                let plain = PlainMap::from_words(words.peek_map());
                let (map, $extent, batches) = words.operand();
                prefetch_map(map);
                Self { map, plain, $extent, batches, types: PhantomData }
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
    label = "use two f16 or two bf16; two fp8 types, two f32 or two tf32 need a `RowMajor` A and a `ColMajor` B"
)]
pub trait Multiplies<B> {}

macro_rules! multiplies {
    ($($wide:ty),*; $(($a:ty, $b:ty)),*) => {
        $(impl<LA: Layout, LB: Layout> Multiplies<Rhs<$wide, LB>> for Lhs<$wide, LA> {})*
        $(impl Multiplies<Rhs<$b, ColMajor>> for Lhs<$a, RowMajor> {})*
    };
}

multiplies!(f16, bf16; (e4m3, e4m3), (e4m3, e5m2), (e5m2, e4m3), (e5m2, e5m2), (f32, f32), (tf32, tf32));

/// The payload of a GEMM's pipeline: a tile of `A`, an [`Lhs`], and a tile of `B`, an [`Rhs`].
pub struct Operands<A, B>(PhantomData<(A, B)>);

impl<A: Operand, LA: Layout, B: Operand, LB: Layout> wgmma::Inputs for Operands<Lhs<A, LA>, Rhs<B, LB>> {
    type A = A;
    type B = B;
    const TRANSPOSE_A: bool = matches!(LA::ORDER, Order::ColMajor);
    const TRANSPOSE_B: bool = matches!(LB::ORDER, Order::RowMajor);
}

impl<T: Tiling, A: Operand, LA: Layout, B: Operand, LB: Layout> Slot<T, Operands<Lhs<A, LA>, Rhs<B, LB>>> {
    /// Starts copying two tiles into the stage. A tile that a cluster shares is loaded in parts, by TMA multicast.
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
                copy::arrive_when_done(self.full);
            }
            return;
        }
        let ([along_m, along_n], [m, n]) = (T::SPEC.cluster, place_in_cluster::<T>());
        let same_rows = (0..along_n).fold(0, |mask, n| mask | 1 << (n * along_m)) << m;
        let same_cols = ((1 << along_m) - 1) << (n * along_m);
        // SAFETY: the slot shows that the whole cluster has released the stage. The expected bytes count whole boxes,
        // zero fill included, whichever block sends them.
        unsafe {
            if self.is_whole_warp && !warp::elect() {
                return;
            }
            mbarrier::arrive_expecting(self.full, operand_bytes::<T>());
            a_box.load(a.0, self.data, self.full, n, Some(same_rows));
            let b_data = self.data + T::SPEC.rows * K_BLOCK_BYTES;
            if along_m == 1 || b.0.shares_b {
                b_box.load(b.0, b_data, self.full, m, Some(same_cols));
            } else {
                for part in 0..along_m {
                    b_box.load(b.0, b_data, self.full, part, None);
                }
            }
        }
    }
}
