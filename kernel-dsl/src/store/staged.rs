//! The staged store: it takes any strides and any float type, and can apply an epilogue on the way.
//!
//! A warp writes 32 columns of its accumulator to shared memory, and reads them back so that its global stores
//! coalesce. The loop over these boxes is not unrolled, so the epilogue's code exists once.

use super::claim::Claim;
use super::tma::{StoreBox, stage_f32};
use crate::element::Element;
use crate::instruction::warp::{self, lane};
use crate::instruction::{SharedAddr, bulk, convert, hint, memory};
use crate::parameter::{Deferred, Format};
use crate::tensor::layout::Position;
use crate::tensor::tiling::Tiling;

const BOX: StoreBox = StoreBox { bytes: 128, cols: 32 };

/// A thread's values in one step of a staged store, evenly spaced along a row or a column of the output.
#[doc(alias = "staged")]
pub struct Run {
    /// The values. Those beyond the output's edge are never stored.
    pub values: [f32; Run::LEN],
    batch: u32,
    first: Position,
    step: Position,
    /// The columns that a step along a row advances, and the rows that a step down a column advances.
    lengths: [u64; 2],
    /// How many of the values, from the first, lie inside the output.
    inside: u32,
}

impl Run {
    /// The values in a run.
    pub const LEN: usize = 8;

    /// The position of value `index` in the output.
    #[inline(always)]
    pub fn position(&self, index: usize) -> Position {
        let index = index as u32;
        Position { row: self.first.row + index * self.step.row, col: self.first.col + index * self.step.col }
    }

    /// Whether a value lies inside the output.
    #[inline(always)]
    pub fn is_inside(&self, index: usize) -> bool {
        (index as u32) < self.inside
    }

    /// Returns a function that yields the address of each value in turn, in a broadcast operand or an output.
    ///
    /// Each address is hidden from the compiler, which would otherwise keep every multiple of the step in registers.
    #[inline(always)]
    pub(crate) fn addresses<E>(&self, matrix: Deferred) -> impl FnMut() -> *mut E + use<E> {
        let (address, [rows, cols, batch_stride]) = (matrix.address(), matrix.strides());
        // Zero, but ptxas cannot tell, and so does not hoist what depends on it to the kernel's start.
        let zero = hint::opaque(self.inside) >> 8;
        let [batch, row, col] = [self.batch + zero, self.first.row, self.first.col].map(u64::from);
        let mut next = address + (batch * batch_stride + row * rows + col * cols) * size_of::<E>() as u64;
        let step =
            if self.step.row == zero { self.lengths[0] * cols } else { self.lengths[1] * rows } * size_of::<E>() as u64;
        move || {
            let current = hint::opaque_wide(next);
            next = current + step;
            current as *mut E
        }
    }

    /// # Safety
    ///
    /// The caller holds the claim on the run's tile of this output, whose elements are `E`.
    #[inline(always)]
    #[track_caller]
    unsafe fn store<E: Element>(&self, layout: Deferred, round: impl Fn(f32) -> E) {
        let mut next_address = self.addresses::<E>(layout);
        for index in 0..Self::LEN {
            // SAFETY: the caller holds the claim, and the store is predicated on the output's bounds.
            unsafe { memory::store_global_if(self.is_inside(index), next_address(), round(self.values[index])) };
        }
    }
}

impl<T: Tiling> Claim<'_, T> {
    /// Stores the tile. All branches are warp-uniform, or ptxas would treat the whole loop over tiles as divergent.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn store_staged(&self, layout: Deferred, values: &[f32], mut change: impl FnMut(&mut Run)) {
        let (origin, buffer, across) = (self.origin(), self.consumer.staging, T::LAYOUT.warp_cols().div_ceil(BOX.cols));
        let [row_stride, col_stride] = T::LAYOUT.orient_pair([layout.strides()[0], layout.strides()[1]]);
        let is_by_rows = col_stride <= row_stride;
        let step = if is_by_rows { Position { row: 1, col: 0 } } else { Position { row: 0, col: 2 } };
        if const { !T::SPEC.uses_mma_sync() } {
            bulk::wait_read::<0>();
        }
        for box_index in 0..hint::opaque(T::LAYOUT.bands() * across) {
            hint::keep_loop_rolled();
            let (box_index, lane) = (hint::opaque(box_index), hint::opaque(lane()));
            let start = if is_by_rows {
                Position { row: 0, col: lane }
            } else {
                Position { row: lane % StoreBox::ROWS, col: lane / StoreBox::ROWS }
            };
            let (row, skipped) =
                (origin.row + box_index / across * T::LAYOUT.band_rows(), box_index % across * BOX.cols);
            let bounds = T::LAYOUT.orient_pair(self.bounds(layout));
            let rows = bounds[0].saturating_sub(row).min(StoreBox::ROWS);
            let cols =
                bounds[1].saturating_sub(origin.col + skipped).min(T::LAYOUT.warp_cols() - skipped).min(BOX.cols);
            // SAFETY: the whole warp holds the claim and owns the buffer, and synchronises before and after writing it.
            unsafe {
                warp::sync();
                for candidate in 0..T::LAYOUT.bands() * across {
                    let skipped = candidate % across * BOX.cols;
                    let first = (candidate / across * T::LAYOUT.warp_cols() + skipped) as usize / 2;
                    // If the compiler merged these branches, it would emit a `select` for each register.
                    if hint::opaque(box_index) == candidate {
                        stage_f32(
                            StoreBox { cols: BOX.cols.min(T::LAYOUT.warp_cols() - skipped), ..BOX },
                            lane,
                            (buffer, &values[first..]),
                        );
                    }
                }
                warp::sync();
            }

            let longest = if is_by_rows { rows * cols.min(1) } else { cols.div_ceil(2) * rows.min(1) };
            let mine = if is_by_rows {
                rows * u32::from(start.col < cols)
            } else {
                (cols + 1 - start.col) / 2 * u32::from(start.row < rows)
            };
            for pass in 0..hint::opaque(longest.div_ceil(Run::LEN as u32)) {
                hint::keep_loop_rolled();
                let (done, mut values) = (hint::opaque(pass) * Run::LEN as u32, [0.0; Run::LEN]);
                let first = Position { row: start.row + done * step.row, col: start.col + done * step.col };
                // In the swizzle, a step along either axis flips the same bits of every run's address.
                let staged = buffer + BOX.offset(first.row, 4 * first.col.min(cols - 1));
                let flipped = hint::opaque(BOX.offset(step.row, 4 * step.col));
                for (index, value) in values.iter_mut().enumerate() {
                    // SAFETY: the warp has just written this element of the staging buffer.
                    *value = unsafe { memory::load_shared(SharedAddr(staged.0 ^ (index as u32 * flipped))) };
                }
                let first = Position { row: row + first.row, col: origin.col + skipped + first.col };
                let (first, step, lengths) =
                    (T::LAYOUT.orient(first), T::LAYOUT.orient(step), T::LAYOUT.orient_pair([2, 1]));
                let mut run =
                    Run { values, batch: self.plane(), first, step, lengths, inside: mine.saturating_sub(done) };
                change(&mut run);
                // SAFETY: this is the claimed tile, and each arm has the output's type.
                unsafe {
                    match layout.format() {
                        Format::BF16 => run.store(layout, convert::round_to_bf16),
                        Format::F16 => run.store(layout, convert::round_to_f16),
                        Format::F32 => run.store(layout, |value| value),
                        Format::E4M3 => run.store(layout, convert::round_to_e4m3),
                        _ => run.store(layout, convert::round_to_e5m2),
                    }
                }
            }
        }
    }
}
