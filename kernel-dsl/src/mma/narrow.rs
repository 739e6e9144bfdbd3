//! The `mma.sync` accumulator for fp8 and fp4 that the tensor cores take as they are, on `sm_89` and `sm_120a`.

use super::mma_sync::Slice;
use super::multiplier::{Accumulators, Multiplier};
use crate::descriptor::{Arch, ScaleBlock};
use crate::element::Element;
use crate::instruction::warp::lane;
use crate::instruction::wgmma::{DEPTH_BYTES, Inputs, Registers};
use crate::instruction::{SharedAddr, memory, mma};
use crate::load::microscales::{TILE_ROWS, staged_tile, word_and_byte, word_offset};
use crate::pipeline::block::Consumer;
use crate::pipeline::last_stage::{KeptStage, LastStage};
use crate::pipeline::stages::Stage;
use crate::tensor::fragments::Fragments;
use crate::tensor::layout::Position;
use crate::tensor::tiling::{K_BLOCK_BYTES, Tiling};

const STEPS: usize = (K_BLOCK_BYTES / DEPTH_BYTES) as usize;
/// The most groups of 16 rows that a warp can have: 256 rows over two warps.
const MAX_BANDS: usize = 8;
/// A ue8m0 scale of 1. An RTX 5090 multiplies fp8 twice as fast with scales as without.
const UNIT_SCALE: u32 = 127;

/// Multiplies each 16x8 piece of the tile through a whole stage at once, so that with `PROMOTES` its partial sums need only
/// four registers. Like [`PipelinedAccumulator`](super::pipelined::PipelinedAccumulator), it serves only the engine.
pub struct NarrowAccumulator<T: Tiling, const PROMOTES: bool> {
    sums: T::Sums,
    corner: Position,
    last: LastStage<T>,
}

/// A lane's share of a stage's 16 rows of A, or 16 columns of B.
#[derive(Clone, Copy)]
struct Staged {
    fragments: [[u32; 4]; STEPS],
    scales: [u32; STEPS],
}

impl Staged {
    const EMPTY: Self = Self { fragments: [[0; 4]; STEPS], scales: [0; STEPS] };
}

/// This lane's words of scales for one `line` of a stage, which counts the rows of A and then the columns of B.
///
/// # Safety
///
/// The stage is full.
#[inline(always)]
#[track_caller]
unsafe fn scale_words<T: Tiling>(stage: SharedAddr, line: u32) -> [u32; STEPS] {
    let mut words = [UNIT_SCALE; STEPS];
    for word in 0..const { T::SPEC.scale_words() } {
        let tile = staged_tile::<T>(stage, line / TILE_ROWS, word);
        // SAFETY: the stage is full, and holds the tile.
        words[word as usize] = unsafe { memory::load_shared(tile + word_offset(line)) };
    }
    words
}

/// Adds to `sums` a stage's product of 16 rows of A and one `half` of 16 columns of B.
///
/// # Safety
///
/// The whole warp calls it.
#[inline(always)]
#[track_caller]
unsafe fn multiply<T: Tiling, I: Inputs>(mut sums: [f32; 4], a: &Staged, b: &Staged, half: usize) -> [f32; 4] {
    for step in 0..STEPS {
        let (word, byte) = word_and_byte::<T>(step as u32);
        let scales = mma::Scales { of_a: a.scales[word as usize], of_b: b.scales[word as usize], byte: byte as u16 };
        let (a, b) = (a.fragments[step], [b.fragments[step][2 * half], b.fragments[step][2 * half + 1]]);
        // SAFETY: the whole warp is here.
        unsafe {
            if const { matches!(T::SPEC.arch, Arch::Sm89) } {
                mma::multiply_fp8::<I>(&mut sums, a, b);
            } else if const { I::A::DTYPE.is_fp8() } {
                mma::multiply_mxfp8::<I>(&mut sums, a, b, scales);
            } else if const { matches!(T::SPEC.scales, Some(ScaleBlock::Mx)) } {
                mma::multiply_mxfp4(&mut sums, a, b, scales);
            } else {
                mma::multiply_nvfp4(&mut sums, a, b, scales);
            }
        }
    }
    sums
}

impl<T: Tiling, const PROMOTES: bool> Multiplier<T> for NarrowAccumulator<T, PROMOTES> {
    #[inline(always)]
    fn zero(consumer: &Consumer<T>) -> Self {
        Self { sums: T::Sums::ZERO, corner: consumer.corner(), last: LastStage::none(consumer.staging) }
    }

    #[inline(always)]
    #[track_caller]
    fn mma<I: Inputs>(&mut self, stage: Stage<T, I>) {
        let (corner, bands, groups) = (self.corner, T::LAYOUT.bands(), T::LAYOUT.warp_cols() / 16);
        let (mut a, sums) = ([Staged::EMPTY; MAX_BANDS], self.sums.as_mut().as_chunks_mut::<4>().0);
        // SAFETY: the whole warp holds the accumulator, and the stage is full until it is released.
        unsafe {
            for band in 0..bands {
                for step in 0..STEPS {
                    a[band as usize].fragments[step] = Slice::load_a::<T, I>(stage.data, corner, band, step as u32);
                }
                let row = corner.row + band * T::LAYOUT.band_rows() + lane() / 4 + 8 * (lane() % 2);
                a[band as usize].scales = scale_words::<T>(stage.data, row);
            }
            for group in 0..groups {
                let mut b = Staged::EMPTY;
                for step in 0..STEPS {
                    b.fragments[step] = Slice::load_b::<T, I>(stage.data, corner, group, step as u32);
                }
                for half in 0..2 {
                    let eighth = 2 * group + half;
                    b.scales = scale_words::<T>(stage.data, T::SPEC.rows + corner.col + 8 * eighth + lane() / 4);
                    for band in 0..bands {
                        let total = &mut sums[(2 * groups * band + eighth) as usize];
                        let start = if PROMOTES { [0.0; 4] } else { *total };
                        let [w, x, y, z] = multiply::<T, I>(start, &a[band as usize], &b, half as usize);
                        *total = if PROMOTES {
                            [total[0] + w, total[1] + x, total[2] + y, total[3] + z]
                        } else {
                            [w, x, y, z]
                        };
                    }
                }
            }
            stage.release_unless_last();
        }
        self.last.replace(stage);
    }
}

// SAFETY: the accumulator holds only its task's last stage, which `kept_stage` returns.
unsafe impl<T: Tiling, const PROMOTES: bool> Accumulators<T> for NarrowAccumulator<T, PROMOTES> {
    type Sums = Fragments<T>;

    #[inline(always)]
    unsafe fn wait(self, locate: impl Fn(T::Sums) -> Fragments<T> + Copy) -> Fragments<T> {
        locate(self.sums)
    }

    #[inline(always)]
    unsafe fn kept_stage(&self) -> Option<KeptStage<T>> {
        self.last.keep(true)
    }
}
