//! Loads quantised weights. A stage holds a box of A for each 64 elements of K, and then each band's slabs.

use super::operand::{ColMajor, Lhs, Operands, Rhs, RowMajor};
use super::tma::boxes;
use crate::element::Operand;
use crate::instruction::warp::{self, WARPGROUP_THREADS};
use crate::instruction::{bulk, copy, mbarrier, special};
use crate::packed::{Packed, Plain};
use crate::parameter::{Kind, Parameter, Reader};
use crate::pipeline::stages::Slot;
use crate::schedule::work::Work;
use crate::tensor::slab::{Slab, slab, stage_slabs};
use crate::tensor::tiling::{K_BLOCK_BYTES, Tiling, place_in_cluster};

/// What the tensor cores see: two matrices of `X` with K contiguous.
pub(crate) type DecodedOperands<X> = Operands<Lhs<X, RowMajor>, Rhs<X, ColMajor>>;

/// The location of a matrix of quantised weights, in the layout of `Slab`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct WeightMatrix {
    /// The address of the first slab, which is 16-byte aligned.
    pub address: u64,
    /// The batch stride, or 0 if the whole batch shares one matrix.
    pub plane_bytes: u64,
    /// The number of slabs along K in each band of 64 weight rows.
    pub slabs: u32,
    /// The index of the last band.
    pub last_band: u32,
}

// SAFETY: all fields are integers, and the 32-bit ones come in a pair, so there is no padding.
unsafe impl Plain for WeightMatrix {}

const _: () = assert!(size_of::<WeightMatrix>() == 8 * Kind::Weights.words());

/// A quantised B operand, as a kernel parameter.
#[derive(Clone, Copy)]
pub struct Weights(Packed<WeightMatrix>);

// SAFETY: `read` takes exactly the words that the runtime writes for this `Kind`.
unsafe impl Parameter for Weights {
    const KIND: Kind = Kind::Weights;

    #[inline(always)]
    unsafe fn read(words: &mut Reader<'_>) -> Self {
        Self(Packed::at(words.defer(Self::KIND).first_byte()))
    }
}

impl Weights {
    /// The address of a stage's first slab in `band` of the tile. Bands beyond the matrix repeat its last, unstored.
    #[inline(always)]
    fn address<T: Tiling>(self, work: &Work, band: u32, k_block: u32) -> u64 {
        let WeightMatrix { address, plane_bytes, slabs, last_band } = self.0.get();
        let band = (work.col() / Slab::SIDE + band).min(last_band);
        let index = u64::from(band) * u64::from(slabs) + u64::from(k_block * stage_slabs::<T>());
        address + u64::from(work.plane()) * plane_bytes + index * u64::from(const { slab::<T>().bytes() })
    }

    /// Prefetches the first `stages` stages of `work` into the L2, under split-K only: it slows unsplit tiles down.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn prefetch<T: Tiling>(self, work: &Work, stages: u32) {
        if work.split().count == 1 {
            return;
        }
        let bytes = stages.min(work.stages()) * stage_slabs::<T>() * const { slab::<T>().bytes() };
        for band in 0..T::SPEC.cols / Slab::SIDE {
            // SAFETY: these are the bytes that the work will load.
            unsafe { bulk::prefetch_bytes(self.address::<T>(work, band, work.k_range().start) as *const u8, bytes) };
        }
    }
}

impl<T: Tiling, X: Operand> Slot<T, DecodedOperands<X>> {
    /// Starts copying a stage. The blocks of a cluster share the copying of A.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn load_weights(self, a: &Lhs<X, RowMajor>, weights: Weights, work: &Work, k_block: u32) {
        self.duty.done();
        let a_box = const { boxes::<T, DecodedOperands<X>>().0 };
        let box_bytes = T::SPEC.rows * K_BLOCK_BYTES;
        let slabs = stage_slabs::<T>();
        let run_bytes = slabs * const { slab::<T>().bytes() };
        let of_a = |index: u32| (a.tile(work, k_block * slabs + index).source, self.data + index * box_bytes);
        let of_weights =
            |band: u32| (weights.address::<T>(work, band, k_block), self.data + (slabs * box_bytes + band * run_bytes));
        // SAFETY: the slot shows that the whole cluster has released the stage. The weights are padded to whole stages.
        unsafe {
            if const { T::SPEC.is_portable() } {
                for index in 0..slabs {
                    a_box.copy(of_a(index).0, of_a(index).1);
                }
                for band in 0..T::SPEC.cols / Slab::SIDE {
                    let ((from, to), pass_bytes) = (of_weights(band), WARPGROUP_THREADS * copy::BYTES);
                    for pass in 0..run_bytes.div_ceil(pass_bytes) {
                        let byte = pass * pass_bytes + special::thread_idx_x() * copy::BYTES;
                        if (pass + 1) * pass_bytes <= run_bytes || byte < run_bytes {
                            copy::start(to + byte, (from + u64::from(byte)) as *const u8);
                        }
                    }
                }
                return copy::arrive_when_done(self.full);
            }
            if self.is_whole_warp && !warp::elect() {
                return;
            }
            mbarrier::arrive_expecting(
                self.full,
                const {
                    let bytes = stage_slabs::<T>()
                        * (T::SPEC.rows * K_BLOCK_BYTES + T::SPEC.cols / Slab::SIDE * slab::<T>().bytes());
                    assert!(bytes <= T::SPEC.stage_bytes());
                    bytes
                },
            );
            for band in 0..T::SPEC.cols / Slab::SIDE {
                bulk::load_bytes(of_weights(band).1, of_weights(band).0 as *const u8, run_bytes, self.full);
            }
            let (part, all) = (place_in_cluster::<T>()[1], (1 << T::SPEC.cluster[1]) - 1);
            for index in 0..slabs {
                a_box.load(of_a(index).0, of_a(index).1, self.full, part, Some(all));
            }
        }
    }
}
