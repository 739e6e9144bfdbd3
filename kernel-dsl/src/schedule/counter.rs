//! A `u64` in global memory that a grid's clusters share, and that is zero before and after the launch.

use crate::instruction::{barrier, memory};

/// What a cluster adds to the counter when it has finished with it. The counts stay in the low 32 bits.
const DEPARTURE: u64 = 1 << 48;

/// Records that a cluster has finished with the counter. The last of the `clusters` clears it for the next launch.
///
/// # Safety
///
/// One thread of each cluster calls it, once, after the cluster's last use of the counter.
#[inline(always)]
#[track_caller]
pub(crate) unsafe fn depart(counter: *mut u64, clusters: u32) {
    // A block with no work has not waited yet, and the previous kernel may be using the same counter.
    barrier::wait_for_previous_kernel();
    // SAFETY: the counter is only ever accessed atomically.
    unsafe {
        if memory::fetch_add_relaxed(counter, DEPARTURE) / DEPARTURE + 1 == u64::from(clusters) {
            memory::store_relaxed(counter, 0);
        }
    }
}
