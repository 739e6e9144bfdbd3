//! Applies a function to A on its way from a stage to the tensor cores, in registers.

use core::hint::select_unpredictable;

use super::mma_sync::Slice;
use crate::element::Float;
use crate::instruction::warp::lane;
use crate::instruction::wgmma::{self, DEPTH_BYTES, Inputs, Wgmma};
use crate::instruction::{SharedAddr, hint};
use crate::load::tma::boxes;
use crate::tensor::layout::Position;
use crate::tensor::piece::Piece;
use crate::tensor::tiling::{K_BLOCK_BYTES, Tiling};

const STEPS: u32 = K_BLOCK_BYTES / DEPTH_BYTES;
/// The 16-bit elements of K in one instruction.
const STEP_LEN: u32 = DEPTH_BYTES / 2;

/// A function of A's elements, and where one warp's part of a stage lies.
pub(super) struct Mapping<F> {
    pub function: F,
    /// The position in A of the stage's first element.
    pub origin: Position,
    /// The warp's first element in the tile.
    pub corner: Position,
    pub k: u32,
}

impl<F: Fn(f32, Position) -> f32> Mapping<F> {
    /// Maps the fragment of one band and K step. What lies beyond K stays zero, as the function may make it infinite.
    #[inline(always)]
    fn apply<T: Tiling, E: Float>(&self, fragment: [u32; 4], band: u32, step: u32) -> [u32; 4] {
        let row = self.origin.row + self.corner.row + band * T::LAYOUT.band_rows() + lane() / 4;
        let (loaded, mut mapped) = (Piece(fragment), Piece::default());
        for word in 0..4 {
            let value = |half: u32| {
                let col = self.origin.col + step * STEP_LEN + word / 2 * 8 + lane() % 4 * 2 + half;
                let element = loaded.get::<E>((2 * word + half) as usize).to_f32();
                select_unpredictable(
                    col < self.k,
                    (self.function)(element, Position { row: row + word % 2 * 8, col }),
                    0.0,
                )
            };
            mapped.put_pair::<E>(word as usize, value(0), value(1));
        }
        mapped.0
    }

    /// Adds a stage's product to `sums` with `mma.sync`.
    ///
    /// # Safety
    ///
    /// The whole warp calls it, and the stage is full.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn multiply_by_warps<T: Tiling, I: Inputs<A: Float>>(&self, sums: &mut [f32], stage: SharedAddr) {
        for step in 0..STEPS {
            // SAFETY: the whole warp is here, and may read the stage.
            unsafe {
                let mut slice = Slice::load::<T, I>(stage, self.corner, step);
                for band in 0..T::LAYOUT.bands() {
                    slice.a[band as usize] = self.apply::<T, I::A>(slice.a[band as usize], band, step);
                }
                slice.multiply::<T, I>(sums, 0..T::LAYOUT.bands());
            }
        }
    }

    /// Adds a stage's product to `sums` with wgmma, and waits for it, as the next stage needs A's registers.
    ///
    /// # Safety
    ///
    /// The whole warpgroup calls it, the stage is full, and no wgmma on `sums` is running.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn multiply_by_warpgroup<T: Tiling, I: Inputs<A: Float>>(&self, sums: &mut [f32], stage: SharedAddr) {
        let b_box = const { boxes::<T, I>().1 };
        let b = b_box.descriptor(stage).offset(T::SPEC.rows * K_BLOCK_BYTES);
        for band in 0..T::LAYOUT.bands() {
            let (sums, mut a) = (&mut sums[(band * T::SPEC.cols / 2) as usize..], [[0; 4]; STEPS as usize]);
            // SAFETY: the whole warpgroup is here, and nothing touches the registers between the fence and the wait.
            unsafe {
                for step in 0..STEPS {
                    let fragment = &mut a[step as usize];
                    *fragment =
                        self.apply::<T, I::A>(Slice::load_a::<T, I>(stage, self.corner, band, step), band, step);
                    fragment.iter_mut().for_each(|word| *word = hint::opaque(*word));
                }
                wgmma::fence();
                for step in 0..STEPS {
                    T::Wide::multiply_registers::<I>(sums, a[step as usize], b.offset(step * b_box.step_bytes()), true);
                }
                wgmma::commit();
                wgmma::wait::<0>();
            }
        }
    }
}
