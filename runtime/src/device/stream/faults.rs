//! Invalid group sizes that grouped GEMM kernels report. The host reads them when it next waits for the stream.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::DType;
use crate::device::backend::Command;
use crate::device::queue::{Buffer, FAULT_WORD_BYTES};
use crate::device::stream::Stream;
use crate::device::tensor::Tensor;
use crate::error::Result;

impl Stream {
    /// The word in which this stream's kernels leave a [`GroupFault`](tilewright_dsl::tile::GroupFault).
    pub(crate) fn fault_word(&self) -> Result<Tensor<u8>> {
        let default = self.owners_capture()?.map(|_| self.device.stream());
        let cell = default.as_ref().map_or(&self.state.faults.word, |default| &default.state.faults.of_graphs);
        let word = match cell.get() {
            Some(word) => word,
            None => {
                let fresh = self.zeroed_now(FAULT_WORD_BYTES)?;
                cell.get_or_init(|| fresh)
            }
        };
        self.scratch(word.clone(), FAULT_WORD_BYTES)
    }

    /// Makes the next wait read the fault word. Call it after queueing a kernel that may write that word.
    pub(crate) fn expect_faults(&self) {
        self.state.faults.is_stale.store(true, Ordering::Relaxed);
    }

    /// Allocates and zeroes a buffer. Even during a capture the memset runs now, and is not part of the graph.
    pub(super) fn zeroed_now(&self, bytes: usize) -> Result<Arc<Buffer>> {
        if self.owners_capture()?.is_some() {
            return self.zeroed_for_good(bytes);
        }
        let fresh = Tensor::allocate(&self.device, self.queue(), DType::U8, &[bytes])?;
        let fill = Command::Fill { address: fresh.address(), byte: 0, bytes: fresh.span_bytes() };
        self.queue().backend.submit(self.queue().handle, &fill)?;
        Ok(fresh.buffer().clone())
    }
}
