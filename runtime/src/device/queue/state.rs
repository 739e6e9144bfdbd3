//! The state that all handles of one stream share.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use tilewright_dsl::tile::GroupFault;

use super::buffer::Buffer;
use super::dependency::Dependencies;
use super::workspace::Workspaces;
use crate::device::backend::{Command, Queue};
use crate::error::{Error, Result};

pub(crate) const FAULT_WORD_BYTES: usize = size_of::<u32>();

/// Keeps a tensor from another library's allocator alive.
pub(crate) type Owner = Box<dyn Send>;

pub(crate) struct StreamState {
    pub queue: Arc<Queue>,
    pub workspaces: Mutex<Workspaces>,
    /// A workspace from another library's allocator, kept for reuse: allocating costs about as much as a launch.
    pub kept_workspace: Mutex<Option<(Arc<Buffer>, Owner)>>,
    /// The arrival counters of split-K, and the pacing counter.
    pub counters: Mutex<Option<Arc<Buffer>>>,
    /// The counters of the latest graph that the stream's owning library captured, with the id of that capture.
    pub captured_counters: Mutex<Option<(u64, Arc<Buffer>)>>,
    pub faults: Faults,
    /// The all-reduces that were queued on this stream, and may yet fail.
    pub reductions: Dependencies,
}

/// Where grouped GEMM kernels record an invalid group size. The host reads it when it next waits for their stream.
#[derive(Default)]
pub(crate) struct Faults {
    pub word: OnceLock<Arc<Buffer>>,
    /// Whether a kernel may have written `word` since it was last read. If not, a wait skips the copy to the host.
    pub is_stale: AtomicBool,
    /// Default stream only: the fault word of other libraries' graphs, which may be replayed on any stream at any time.
    pub of_graphs: OnceLock<Arc<Buffer>>,
}

impl StreamState {
    pub fn new(queue: Arc<Queue>) -> Arc<Self> {
        let (workspaces, kept_workspace, counters, captured_counters, faults, reductions) = Default::default();
        Arc::new(Self { queue, workspaces, kept_workspace, counters, captured_counters, faults, reductions })
    }

    /// Reports, once, the first invalid group size in the work queued so far. A borrowed stream also reports the faults
    /// of other libraries' graphs, which the device's `default` stream records.
    pub fn report_faults(&self, default: &Self) -> Result<()> {
        if let Some(word) = self.faults.word.get().filter(|_| self.faults.is_stale.swap(false, Ordering::Relaxed)) {
            self.report(word)?;
        }
        default.faults.of_graphs.get().filter(|_| self.queue.is_borrowed).map_or(Ok(()), |word| self.report(word))
    }

    fn report(&self, word: &Buffer) -> Result<()> {
        let Queue { backend, handle, .. } = &*self.queue;
        let mut bytes = [0; FAULT_WORD_BYTES];
        backend.read(*handle, word.address, &mut bytes)?;
        let Some(GroupFault { group, is_negative }) = GroupFault::from_word(u32::from_le_bytes(bytes)) else {
            return Ok(());
        };
        backend.submit(*handle, &Command::Fill { address: word.address, byte: 0, bytes: FAULT_WORD_BYTES as u64 })?;
        Err(Error::BadGroupSize { group: group as usize, is_negative })
    }
}
