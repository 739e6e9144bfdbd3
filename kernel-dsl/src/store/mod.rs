//! How a finished tile reaches global memory. [`Claim::write`] chooses among four stores:
//!
//! | Store | Serves |
//! |---|---|
//! | `tma.rs` | A row-major output that has a tensor map, on `sm_90a` and `sm_100a`. It can also add to an `f32` output, by TMA's reduce-add |
//! | `transposed.rs` | An aligned 16-bit output that is contiguous along the accumulator's rows, likewise |
//! | `direct.rs` | An aligned, row-major, 16-bit output, in an `mma.sync` tile |
//! | `staged.rs` | Any strides and any float type, with an epilogue applied on the way |

pub mod claim;
mod conv_partials;
mod direct;
pub mod staged;
pub mod tma;
mod transposed;
mod unused_rows;

use self::claim::Claim;
use self::direct::takes_direct_store;
use self::staged::Run;
use crate::misuse::{STORED_TWICE, refuse_if};
use crate::parameter::{Format, Kind};
use crate::tensor::fragments::Fragments;
use crate::tensor::output::Output;
use crate::tensor::tiling::Tiling;

impl<T: Tiling> Claim<'_, T> {
    /// Rounds the values to the output's type, and stores those that lie inside the output.
    #[inline(always)]
    #[track_caller]
    pub fn store(self, values: Fragments<T>) {
        self.write(&self.output, &values, false, |_| {});
        self.duty.done();
    }

    /// Adds the values to what the output holds. `can_add_by_tma` must hold for them.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn add_by_tma(self, values: Fragments<T>) {
        self.store_by_tma::<u32, true>(&self.output, values.values.as_ref());
        self.duty.done();
    }

    /// Stores the same tile of another output, such as a saved pre-activation.
    #[inline(always)]
    #[track_caller]
    pub fn store_beside(&self, output: &Output, values: &Fragments<T>) {
        let bit = 1 << output.layout.number(Kind::Output);
        refuse_if::<STORED_TWICE>(self.stored.get() & bit != 0);
        self.stored.set(self.stored.get() | bit);
        self.write(output, values, false, |_| {});
    }

    /// A staged store, through shared memory, that applies `change` to each [`Run`] unless `changes` is false.
    ///
    /// Unlike the closure of [`Fragments::map`], `change` is not inlined for each value, so it may be long and have
    /// branches. This store is slower than [`store`](Self::store), which ping-pong hides.
    #[doc(alias = "store_staged")]
    #[inline(always)]
    #[track_caller]
    pub fn store_runs(self, values: Fragments<T>, changes: bool, mut change: impl FnMut(&mut Run)) {
        self.write(&self.output, &values, changes, |run| {
            if changes {
                change(run);
            }
        });
        self.duty.done();
    }

    #[inline(always)]
    #[track_caller]
    fn write(&self, output: &Output, values: &Fragments<T>, changes: bool, change: impl FnMut(&mut Run)) {
        let values = values.values.as_ref();
        if const { T::SPEC.stores_transposed() || (T::LAYOUT.is_transposed() && !T::SPEC.uses_mma_sync()) }
            && !changes & self.takes_transposed_store(output.layout)
        {
            self.store_transposed(output.layout, values);
        } else if const { T::LAYOUT.is_transposed() } {
            self.store_staged(output.layout, values, change);
        } else if const { T::SPEC.uses_mma_sync() } && !changes & takes_direct_store(output.layout) {
            self.store_direct(output.layout, values);
        } else if const { T::SPEC.uses_mma_sync() } || changes | !output.layout.is_mapped() {
            self.store_staged(output.layout, values, change);
        } else if output.layout.format() == Format::F32 {
            self.store_by_tma::<u32, false>(output, values);
        } else {
            self.store_by_tma::<u16, false>(output, values);
        }
    }
}
