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

/// The most workspace that a stream keeps from an allocator.
const MOST_KEPT_BYTES: usize = 32 << 20;

/// A source of memory for results and workspace.
#[doc(hidden)]
pub trait Allocator: Send + Sync {
    /// A row-major tensor, or why there is none.
    fn allocate(&self, dtype: DType, shape: &[usize]) -> Result<Tensor, String>;

    /// The owner of a tensor that it gave, if the stream may hold on to that for later calls.
    fn keep(&self, tensor: &Tensor) -> Option<Owner>;
}

impl Stream {
    /// Another library's `CUstream` as one of ours, so that the work of both is in one order. It has a workspace of its
    /// own, so keep it rather than making one for each call.
    ///
    /// # Safety
    ///
    /// The stream must belong to the primary context of `device`. It must outlive the result, its clones, its graphs,
    /// and every tensor that has been made or used on it.
    pub unsafe fn from_raw(device: &Device, stream: usize) -> Result<Self> {
        if device.description().is_simulated {
            return Err(Error::WrongDevice { what: "a CUDA stream", device: device.description().name.clone() });
        }
        let queue = Queue { backend: device.backend().clone(), handle: Handle(stream), is_borrowed: true };
        Ok(Self::new(device.clone(), StreamState::new(Arc::new(queue))))
    }

    /// Tells apart the streams that one handle can name: each thread's default stream, and those made after one is destroyed.
    /// `None` during a capture, whose workspace and split-K counters are the graph's own.
    ///
    /// # Safety
    ///
    /// The stream is live, and belongs to the primary context of `device`.
    #[doc(hidden)]
    pub unsafe fn id_of_raw(device: &Device, stream: usize) -> Result<Option<u64>> {
        let (backend, handle) = (device.backend(), Handle(stream));
        backend.capture_number(handle)?.is_none().then(|| backend.stream_id(handle)).transpose()
    }

    /// The same queue, whose operations take all results and workspace from `allocator`. They can then be captured by the
    /// stream's owner.
    ///
    /// # Safety
    ///
    /// Each tensor must have the type and shape asked for, start at a multiple of 256 bytes, and be free for this stream's use.
    #[doc(hidden)]
    #[must_use]
    pub unsafe fn allocating_from(&self, allocator: Arc<dyn Allocator>) -> Self {
        Self { allocator: Some(allocator), ..self.clone() }
    }

    /// `None` if it has no allocator.
    pub(super) fn lent(&self, dtype: DType, shape: &[usize]) -> Option<Result<Tensor>> {
        let outcome = self.allocator.as_ref()?.allocate(dtype, shape);
        Some(outcome.map_err(|reason| Error::Library { library: "the stream's allocator", reason }))
    }

    /// `None` if it has no allocator. That may wait for another thread, so it is never called, nor an owner dropped, under the lock.
    pub(super) fn lent_workspace(&self, bytes: usize) -> Result<Option<Tensor<u8>>> {
        let Some(allocator) = &self.allocator else { return Ok(None) };
        // A graph may be replayed on any stream, so it needs its own.
        let (kept, may_keep) =
            (&self.state.kept_workspace, bytes <= MOST_KEPT_BYTES && self.owners_capture()?.is_none());
        let suits = |buffer: &&Arc<Buffer>| may_keep && is_idle(buffer) && buffer.bytes >= bytes as u64;
        if let Some(buffer) = lock(kept).as_ref().map(|(buffer, _)| buffer).filter(suits) {
            return Tensor::prefix(&self.device, buffer.clone(), bytes).map(Some);
        }
        let fresh = self.lent(DType::U8, &[bytes]).expect("there is an allocator")?;
        let mut spare = may_keep.then(|| allocator.keep(&fresh)).flatten().map(|owner| (fresh.buffer().clone(), owner));
        let mut kept = lock(kept);
        // Whoever holds the old one has yet to queue its work.
        if spare.is_some() && kept.as_ref().is_none_or(|(old, _)| is_idle(old)) {
            mem::swap(&mut *kept, &mut spare);
        }
        drop(kept);
        fresh.typed().map(Some)
    }

    /// The number of the capture that its owner is making, if any.
    pub(super) fn owners_capture(&self) -> Result<Option<u64>> {
        let queue = self.queue();
        if queue.is_borrowed { queue.backend.capture_number(queue.handle) } else { Ok(None) }
    }

    /// Each of the owner's graphs has its own, as it may be replayed on any stream.
    pub(super) fn counters_of_capture(&self, number: u64, bytes: usize) -> Result<Arc<Buffer>> {
        let mut latest = lock(&self.state.captured_counters);
        match &*latest {
            Some((known, buffer)) if *known == number && buffer.bytes >= bytes as u64 => Ok(buffer.clone()),
            _ => Ok(latest.insert((number, self.zeroed_for_good(bytes)?)).1.clone()),
        }
    }

    /// Zeros for the owner's graph. Nobody says when that ends, so they are never freed.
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
