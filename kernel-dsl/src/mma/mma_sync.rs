//! How a warp multiplies a stage with `mma.sync`: through its registers, a slice of 32 bytes of K at a time.

use core::ops::Range;

use crate::element::{DType, Element};
use crate::instruction::warp::lane;
use crate::instruction::wgmma::{DEPTH_BYTES, Inputs};
use crate::instruction::{SharedAddr, hint, mma};
use crate::load::cp_async::swizzled;
use crate::load::tma::{OperandBox, boxes};
use crate::pipeline::stages::Stage;
use crate::tensor::layout::Position;
use crate::tensor::tiling::{K_BLOCK_BYTES, Tiling};

/// The most groups of 16 rows, or of 16 columns, that a warp can have. Unused groups cost nothing.
const MAX_GROUPS: usize = 16;

#[derive(Clone, Copy)]
pub(crate) struct Slice {
    pub a: [[u32; 4]; MAX_GROUPS],
    pub b: [[u32; 4]; MAX_GROUPS],
}

impl Slice {
    pub const ZERO: Self = Self { a: [[0; 4]; MAX_GROUPS], b: [[0; 4]; MAX_GROUPS] };

    /// Adds a stage's product to the accumulator of the warp whose first element in the tile is at `corner`.
    ///
    /// Each slice is multiplied while the next is loaded, so a stage's last one stays in `self` until the next stage.
    /// `wait` and `load` are as for [`mma_and_load`](super::multiplier::Multiplier::mma_and_load). The wait comes a
    /// slice after the stage's start, when the other warps have released the slot, and the copies among the next MMAs.
    ///
    /// # Safety
    ///
    /// The whole warp calls it.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn advance<T: Tiling, I: Inputs, S>(
        &mut self,
        sums: &mut [f32],
        stage: &Stage<T, I>,
        corner: Position,
        wait: impl FnOnce() -> S,
        load: impl FnOnce(S),
    ) {
        // SAFETY: the whole warp is here. The stage is full, and is not read after its last slice is loaded.
        unsafe {
            self.steps(0..1, sums, stage, corner);
            let slot = wait();
            self.steps(1..2, sums, stage, corner);
            load(slot);
            self.steps(2..K_BLOCK_BYTES / DEPTH_BYTES, sums, stage, corner);
            // As an `if`, ptxas would predicate these instructions, and every stage would pay to issue them.
            for _ in 0..hint::opaque(u32::from(stage.left == 0)) {
                hint::keep_loop_rolled();
                self.multiply::<T, I>(sums, 0..T::LAYOUT.bands());
                let factor = const { widening_factor::<I>() };
                for sum in &mut *sums {
                    *sum *= factor;
                }
            }
        }
    }

    /// Loads these slices of a stage, and multiplies the one before each.
    #[inline(always)]
    #[track_caller]
    unsafe fn steps<T: Tiling, I: Inputs>(
        &mut self,
        steps: Range<u32>,
        sums: &mut [f32],
        stage: &Stage<T, I>,
        corner: Position,
    ) {
        // SAFETY: the caller's whole warp may read the stage, and reads it no more after its last slice.
        unsafe {
            for step in steps {
                let next = Self::load::<T, I>(stage.data, corner, step);
                if step + 1 == K_BLOCK_BYTES / DEPTH_BYTES {
                    stage.release_unless_last();
                }
                self.multiply::<T, I>(sums, 0..T::LAYOUT.bands());
                *self = next;
            }
        }
    }

    #[inline(always)]
    #[track_caller]
    pub unsafe fn load<T: Tiling, I: Inputs>(stage: SharedAddr, corner: Position, step: u32) -> Self {
        let mut slice = Self::ZERO;
        // SAFETY: the caller's whole warp may read the stage.
        unsafe {
            for band in 0..T::LAYOUT.bands() {
                slice.a[band as usize] = Self::load_a::<T, I>(stage, corner, band, step);
            }
            for group in 0..T::LAYOUT.warp_cols() / 16 {
                slice.b[group as usize] = Self::load_b::<T, I>(stage, corner, group, step);
            }
        }
        slice
    }

    /// Loads one band's fragment of A.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn load_a<T: Tiling, I: Inputs>(stage: SharedAddr, corner: Position, band: u32, step: u32) -> [u32; 4] {
        let row = [corner.row + 8 * (lane() / 8 % 2), band * T::LAYOUT.band_rows()];
        // SAFETY: the caller's whole warp may read the stage.
        unsafe { load_group(const { boxes::<T, I>().0 }, stage, row, [step, lane() / 16]) }
    }

    /// Loads the two fragments of B for one group of 16 columns.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn load_b<T: Tiling, I: Inputs>(stage: SharedAddr, corner: Position, group: u32, step: u32) -> [u32; 4] {
        let (odd, high) = (lane() / 8 % 2, lane() / 16);
        let (tile, col) = (stage + T::SPEC.rows * K_BLOCK_BYTES, [corner.col + 8 * high, 16 * group]);
        // SAFETY: the caller's whole warp may read the stage.
        unsafe { load_group(const { boxes::<T, I>().1 }, tile, col, [step, odd]) }
    }

    /// Adds the slice's product to `bands` of the accumulator. fp8 products come out too small by [`widening_factor`].
    #[inline(always)]
    #[track_caller]
    pub unsafe fn multiply<T: Tiling, I: Inputs>(&self, sums: &mut [f32], bands: Range<u32>) {
        let (sums, across) = (sums.as_chunks_mut::<4>().0, T::LAYOUT.warp_cols() as usize / 8);
        for half in 0..if const { I::A::DTYPE.is_fp8() } { 2 } else { 1 } {
            for eighth in 0..across {
                for band in bands.start as usize..bands.end as usize {
                    let (sums, a) = (&mut sums[band * across + eighth], self.a[band]);
                    let b = self.b[eighth / 2].as_chunks::<2>().0[eighth % 2];
                    // SAFETY: the whole warp is here.
                    unsafe { multiply_fragments::<I>(sums, a, b, half) };
                }
            }
        }
    }
}

/// Issues one `mma.sync`. Widened, a slice of fp8 is two instructions deep, and `half` says which.
///
/// # Safety
///
/// The whole warp calls it.
#[inline(always)]
#[track_caller]
pub(crate) unsafe fn multiply_fragments<I: Inputs>(sums: &mut [f32; 4], a: [u32; 4], b: [u32; 2], half: usize) {
    // SAFETY: the whole warp is here.
    unsafe {
        match const { I::A::DTYPE } {
            DType::F16 => mma::multiply_f16(sums, a, b),
            DType::BF16 => mma::multiply_bf16(sums, a, b),
            DType::F32 => mma::multiply_tf32(sums, a, b),
            DType::I8 => mma::multiply_i8(sums, a, b),
            _ => {
                let (upper, lower) = (widen::<I::A>(a[2 * half]), widen::<I::A>(a[2 * half + 1]));
                mma::multiply_f16(sums, [upper[0], lower[0], upper[1], lower[1]], widen::<I::B>(b[half]));
            }
        }
    }
}

/// Adds a whole stage's product to the accumulator of the warp whose first element in the tile is at `corner`.
///
/// # Safety
///
/// The whole warp calls it, and the stage is full.
#[inline(always)]
#[track_caller]
pub(crate) unsafe fn multiply_slices<T: Tiling, I: Inputs>(sums: &mut [f32], stage: SharedAddr, corner: Position) {
    for step in 0..K_BLOCK_BYTES / DEPTH_BYTES {
        // SAFETY: the whole warp is here, and may read the stage.
        unsafe { Slice::load::<T, I>(stage, corner, step).multiply::<T, I>(sums, 0..T::LAYOUT.bands()) };
    }
}

/// Loads a slice of 16 rows of A or columns of B. This lane addresses the 8 from `first + skipped`, in one `half` of
/// the slice. `skipped` and `step` are constants, which are kept apart so that they become an instruction's offset.
#[inline(always)]
#[track_caller]
unsafe fn load_group(
    boxes: OperandBox,
    tile: SharedAddr,
    [first, skipped]: [u32; 2],
    [step, half]: [u32; 2],
) -> [u32; 4] {
    // SAFETY: the caller's whole warp may read the tile.
    unsafe {
        if boxes.k_major {
            mma::load_matrices(tile + swizzled(first + lane() % 8, 2 * step + half) + skipped * K_BLOCK_BYTES)
        } else {
            let (panel, along) = ((first + skipped) / boxes.depth, (first + skipped) % boxes.depth);
            let line = panel * boxes.depth + 8 * half + lane() % 8;
            mma::load_matrices_transposed(tile + swizzled(line, along / 8) + 16 * step * K_BLOCK_BYTES)
        }
    }
}

/// The factor that corrects a product of widened operands. [`widen`] leaves an e4m3 value 256 times too small.
pub(crate) const fn widening_factor<I: Inputs>() -> f32 {
    let of_a = if matches!(I::A::DTYPE, DType::E4M3) { 256.0 } else { 1.0 };
    if matches!(I::B::DTYPE, DType::E4M3) { of_a * 256.0 } else { of_a }
}

/// Widens a word's even and odd fp8 bytes to two pairs of `f16`. This permutes K, in the same way for A and B.
#[inline(always)]
fn widen<E: Element>(bytes: u32) -> [u32; 2] {
    let widen_odd = |bytes: u32| {
        if const { matches!(E::DTYPE, DType::E5M2) } {
            return bytes & 0xFF00_FF00;
        }
        let magnitudes = (bytes >> 1) & 0x3F80_3F80;
        // Only NaN, which is all ones, carries into the exponent's top bit.
        let nans = (magnitudes + 0x0080_0080) & 0x4000_4000;
        (bytes & 0x8000_8000) | magnitudes | nans
    };
    [widen_odd(bytes << 8), widen_odd(bytes)]
}
