//! Working on another library's stream, with its memory, and inside its graphs.

use std::mem;
use std::sync::Arc;

use crate::DType;
use crate::device::backend::{Handle, Queue};
use crate::device::handle::Device;
use crate::device::queue::{Buffer, Owner, StreamState, is_idle};
use crate::device::stream::Stream;
use crate::device::tensor::Tensor;
use crate::error::{Error, Result};
use crate::sync::lock;

/// The largest workspace from an external allocator that a stream keeps between calls.
const MAX_KEPT_BYTES: usize = 32 << 20;

/// A source of memory for results and workspace.
#[doc(hidden)]
pub trait Allocator: Send + Sync {
    /// Allocates a row-major tensor, or returns the reason for the failure.
    fn allocate(&self, dtype: DType, shape: &[usize]) -> Result<Tensor, String>;

    /// A guard that keeps one of this allocator's tensors alive, or `None` if the stream may not keep it for reuse.
    fn keep(&self, tensor: &Tensor) -> Option<Owner>;
}

impl Stream {
    /// Wraps another library's `CUstream`, so that the work of both libraries runs in one order. The result has its own
    /// workspace, so keep it rather than making one for each call.
    ///
    /// # Safety
    ///
    /// The stream must belong to the primary context of `device`. It must outlive the result, its clones, its graphs,
    /// and every tensor that has been made or used on it.
    pub unsafe fn from_raw(device: &Device, stream: usize) -> Result<Self> {
        device.require("a CUDA stream", !device.description().is_simulated)?;
        let queue = Queue { backend: device.backend().clone(), handle: Handle(stream), is_borrowed: true };
        Ok(Self::new(device.clone(), StreamState::new(Arc::new(queue))))
    }

    /// The unique id of a `CUstream`. One handle can name several streams: each thread's default stream, or a new one
    /// after a destroy. Returns `None` during a capture, as a graph has its own workspace and split-K counters.
    ///
    /// # Safety
    ///
    /// `stream` must be a live `CUstream` of the primary context of `device`.
    #[doc(hidden)]
    pub unsafe fn id_of_raw(device: &Device, stream: usize) -> Result<Option<u64>> {
        let (backend, handle) = (device.backend(), Handle(stream));
        backend.capture_number(handle)?.is_none().then(|| backend.stream_id(handle)).transpose()
    }

    /// A handle to the same stream whose operations take all results and workspace from `allocator`. The library that
    /// owns the stream can then capture those operations in its own graphs.
    ///
    /// # Safety
    ///
    /// Each tensor that `allocator` returns must have the requested type and shape, be aligned to 256 bytes, and be
    /// free for this stream's work to use.
    #[doc(hidden)]
    #[must_use]
    pub unsafe fn allocating_from(&self, allocator: Arc<dyn Allocator>) -> Self {
        Self { allocator: Some(allocator), ..self.clone() }
    }

    /// Allocates from the external allocator, or returns `None` if the stream has none.
    pub(super) fn external(&self, dtype: DType, shape: &[usize]) -> Option<Result<Tensor>> {
        let outcome = self.allocator.as_ref()?.allocate(dtype, shape);
        Some(outcome.map_err(|reason| Error::Library { library: "the stream's allocator", reason }))
    }

    /// Workspace from the external allocator, or `None` if the stream has none. The allocator may wait for another
    /// thread, so it is never called, and no `Owner` is dropped, while `kept_workspace` is locked.
    pub(super) fn external_workspace(&self, bytes: usize) -> Result<Option<Tensor<u8>>> {
        let Some(allocator) = &self.allocator else { return Ok(None) };
        // A graph may be replayed on any stream, so it needs its own workspace.
        let (kept, may_keep) =
            (&self.state.kept_workspace, bytes <= MAX_KEPT_BYTES && self.owners_capture()?.is_none());
        let suits = |buffer: &&Arc<Buffer>| may_keep && is_idle(buffer) && buffer.bytes >= bytes as u64;
        if let Some(buffer) = lock(kept).as_ref().map(|(buffer, _)| buffer).filter(suits) {
            return Tensor::prefix(&self.device, buffer.clone(), bytes).map(Some);
        }
        let fresh = self.external(DType::U8, &[bytes]).expect("there is an allocator")?;
        let mut spare = may_keep.then(|| allocator.keep(&fresh)).flatten().map(|owner| (fresh.buffer().clone(), owner));
        let mut kept = lock(kept);
        // A kept buffer that is not idle must stay, because its holder has yet to queue the work that uses it.
        if spare.is_some() && kept.as_ref().is_none_or(|(old, _)| is_idle(old)) {
            mem::swap(&mut *kept, &mut spare);
        }
        drop(kept);
        fresh.typed().map(Some)
    }

    /// The id of the capture that the stream's owning library has begun, if any.
    pub(super) fn owners_capture(&self) -> Result<Option<u64>> {
        let queue = self.queue();
        if queue.is_borrowed { queue.backend.capture_number(queue.handle) } else { Ok(None) }
    }

    /// The counters of the owning library's capture `number`. Each graph has its own, as it may replay on any stream.
    pub(super) fn counters_of_capture(&self, number: u64, bytes: usize) -> Result<Arc<Buffer>> {
        let mut latest = lock(&self.state.captured_counters);
        match &*latest {
            Some((known, buffer)) if *known == number && buffer.bytes >= bytes as u64 => Ok(buffer.clone()),
            _ => Ok(latest.insert((number, self.zeroed_for_good(bytes)?)).1.clone()),
        }
    }

    /// Zeroed memory for the owning library's graph. It is never freed, as that graph's lifetime is unknown.
    pub(super) fn zeroed_for_good(&self, bytes: usize) -> Result<Arc<Buffer>> {
        let (backend, own) = (&self.queue().backend, self.device.stream());
        let _relaxed = backend.relax_captures()?;
        let buffer = own.zeroed_now(bytes)?;
        backend.synchronize(Some(own.queue().handle))?;
        let view = Buffer::borrow(buffer.address, buffer.bytes);
        mem::forget(buffer);
        Ok(view)
    }
}
