//! The driver's copy within a device, which benchmarks measure bandwidth by.

use super::driver::call;
use crate::Result;
use crate::backend::Handle;

/// # Safety
///
/// The stream's context is current, and both ranges stay allocated until the copy has ended.
pub(crate) unsafe fn queue_copy(stream: Handle, from: u64, to: u64, bytes: usize) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { call!(cuMemcpyDtoDAsync_v2(to, from, bytes, stream.0 as _)) }
}
