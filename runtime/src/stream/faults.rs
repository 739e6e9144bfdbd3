//! What kernels found wrong with their group sizes. The host learns of it when it next waits for their stream.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use tilewright_dsl::tile::GroupFault;

use super::Stream;
use crate::backend::Command;
use crate::tensor::Buffer;
use crate::{DType, Error, Result, Tensor};

const WORD_BYTES: usize = size_of::<u32>();

#[derive(Default)]
pub(super) struct Faults {
    pub word: OnceLock<Arc<Buffer>>,
    /// Whether a kernel may have written it since it was read. If not, a wait is spared the copy.
    is_stale: AtomicBool,
    /// In a device's default stream, the word of other libraries' graphs. They are replayed on any stream, and nobody says when.
    of_graphs: OnceLock<Arc<Buffer>>,
}

impl Stream {
    /// The word in which this stream's kernels leave a [`GroupFault`].
    pub(crate) fn fault_word(&self) -> Result<Tensor<u8>> {
        let default = self.owners_capture()?.map(|_| self.device.stream());
        let cell = default.as_ref().map_or(&self.state.faults.word, |default| &default.state.faults.of_graphs);
        let word = match cell.get() {
            Some(word) => word,
            None => {
                let fresh = self.zeroed_now(WORD_BYTES)?;
                cell.get_or_init(|| fresh)
            }
        };
        self.scratch(word.clone(), WORD_BYTES)
    }

    /// To be called once a kernel that may have the word is queued.
    pub(crate) fn expect_faults(&self) {
        self.state.faults.is_stale.store(true, Ordering::Relaxed);
    }

    /// Reports, once, the first bad size of the work queued so far. Another library's stream also reports those of its graphs.
    pub(crate) fn report_faults(&self) -> Result<()> {
        let faults = &self.state.faults;
        if let Some(word) = faults.word.get().filter(|_| faults.is_stale.swap(false, Ordering::Relaxed)) {
            self.report(word)?;
        }
        if !self.queue().is_borrowed {
            return Ok(());
        }
        self.device.stream().state.faults.of_graphs.get().map_or(Ok(()), |word| self.report(word))
    }

    fn report(&self, word: &Buffer) -> Result<()> {
        let (queue, mut bytes) = (self.queue(), [0; WORD_BYTES]);
        queue.backend.read(queue.handle, word.address, &mut bytes)?;
        let Some(GroupFault { group, is_negative }) = GroupFault::from_word(u32::from_le_bytes(bytes)) else {
            return Ok(());
        };
        queue
            .backend
            .submit(queue.handle, &Command::Fill { address: word.address, byte: 0, bytes: WORD_BYTES as u64 })?;
        Err(Error::BadGroupSize { group: group as usize, is_negative })
    }

    /// Even during a capture, the zeroing happens now, and once.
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
