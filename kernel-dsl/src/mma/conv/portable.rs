//! One K step on `sm_80`, where a warp gathers both x and dy into registers.

use super::PatchAccumulator;
use crate::element::{DType, Element, Multiplicand};
use crate::instruction::warp::{self, lane};
use crate::instruction::wgmma::Inputs;
use crate::instruction::{SharedAddr, float, hint, memory};
use crate::load::conv::gather::{self, swizzled_by};
use crate::mma::mma_sync::Slice;
use crate::tensor::conv_geometry::{DY, Reading, X};
use crate::tensor::tiling::Tiling;

impl<T: Tiling, const PROMOTES: bool> PatchAccumulator<T, PROMOTES> {
    /// # Safety
    ///
    /// The whole warp calls it, and may read the stage.
    #[inline(always)]
    #[track_caller]
    pub(crate) unsafe fn step<I: Inputs>(&mut self, stage: SharedAddr, reading: &Reading, step: u32) {
        let (geometry, mut slice) = (self.geometry, Slice::ZERO);
        let starts = [X, DY].map(|operand| stage + geometry.step_offset(operand, step));
        // SAFETY: the whole warp is here, and may read the stage.
        unsafe {
            let fragment = |operand: u32, line: u32| {
                let (line, swizzle) = (starts[operand as usize] + line, reading.swizzles[operand as usize]);
                if const { matches!(I::A::DTYPE, DType::F32) } {
                    // `ldmatrix` cannot transpose 32-bit values. A lane's other three lie 8 channels and 4 pixels on.
                    let later = reading.four_pixels[operand as usize];
                    [0, 32, later, later + 32].map(|offset| memory::load_shared(swizzled_by(line + offset, swizzle)))
                } else {
                    gather::arrange::<I>(gather::load::<I>(swizzled_by(line, swizzle)))
                }
            };
            let line = geometry.lane_offset(DY, lane());
            for group in 0..T::LAYOUT.warp_cols() / 16 {
                let words = fragment(DY, line + geometry.column_offset(self.first_col / 16 + group));
                slice.b[group as usize] = [words[0], words[2], words[1], words[3]];
            }
            for band in 0..T::LAYOUT.bands() {
                if I::A::ON_TENSOR_CORES && band >= hint::opaque(self.bands) {
                    continue;
                }
                slice.a[band as usize] = fragment(X, self.lines[band as usize]);
                if I::A::ON_TENSOR_CORES {
                    slice.multiply::<T, I>(self.sums.as_mut(), band..band + 1);
                }
            }
            if !I::A::ON_TENSOR_CORES {
                multiply_exactly::<T>(self.sums.as_mut(), &slice);
            }
        }
    }
}

/// Multiplies `f32` fragments in `mma.sync`'s layout by FMAs, which do not round the inputs to tf32.
///
/// # Safety
///
/// The whole warp calls it.
#[inline(always)]
#[track_caller]
unsafe fn multiply_exactly<T: Tiling>(sums: &mut [f32], slice: &Slice) {
    let (sums, across) = (sums.as_chunks_mut::<4>().0, T::LAYOUT.warp_cols() as usize / 8);
    // Unrolled, the loop would outgrow the instruction cache.
    for pixel in 0..hint::opaque(4) {
        hint::keep_loop_rolled();
        // SAFETY: the whole warp is here, and so every lane takes part in the shuffle.
        let take = |word: u32, line: u32| f32::from_bits(unsafe { warp::shuffle(word, 4 * line + pixel) });
        for half in 0..2 {
            let mut b = [[0.0; 2]; 16];
            for (eighth, b) in b[..across].iter_mut().enumerate() {
                let word = slice.b[eighth / 2][eighth % 2 * 2 + half];
                *b = [take(word, lane() % 4 * 2), take(word, lane() % 4 * 2 + 1)];
            }
            for band in 0..T::LAYOUT.bands() as usize {
                let a = [take(slice.a[band][2 * half], lane() / 4), take(slice.a[band][2 * half + 1], lane() / 4)];
                for eighth in 0..across {
                    for (index, sum) in sums[band * across + eighth].iter_mut().enumerate() {
                        *sum = float::fma(a[index / 2], b[eighth][index % 2], *sum);
                    }
                }
            }
        }
    }
}
