//! Where layers run.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tilewright::collective::Communicator;
use tilewright::{Arch, Device, Element, Gemm, Launcher, Stream, Tensor};
use tilewright_dsl::Kernel;

use crate::Result;

/// The stream that layers queue their work on, and the seed of their initial weights. Clones are cheap.
///
/// No layer waits for the device, so a forward and a backward pass can be captured in a graph.
#[derive(Clone, Debug)]
pub struct Context {
    pub(crate) stream: Stream,
    pub(crate) is_portable: bool,
    pub(crate) ranks: Option<Communicator>,
    pub(crate) overlap_rows: usize,
    next_seed: Arc<AtomicU64>,
}

impl Context {
    /// Creates a context on the device's own stream, with seed 0. Every step reuses the memory that the last one freed,
    /// so from now on the device [caches all freed memory](Device::keep_freed_bytes).
    pub fn new(device: &Device) -> Result<Self> {
        device.keep_freed_bytes(u64::MAX)?;
        Ok(Self::borrowing(&device.stream()))
    }

    /// A context on a stream that has its own allocator. It leaves the device alone, so it can be made during a capture.
    #[doc(hidden)]
    pub fn borrowing(stream: &Stream) -> Self {
        Self { stream: stream.clone(), is_portable: false, ranks: None, overlap_rows: 512, next_seed: Arc::default() }
    }

    /// Creates the context of one tensor-parallel rank, on a new stream. [Parallel](crate::Options::set_parallel_mode)
    /// layers made with it belong to `ranks`. With one seed on every rank, they hold shards of the one-device weights.
    pub fn among(ranks: &Communicator) -> Result<Self> {
        Ok(Self { stream: ranks.device().new_stream()?, ranks: Some(ranks.clone()), ..Self::new(ranks.device())? })
    }

    /// Sets the fewest rows in a chunk: 512 by default. A GEMM with twice as many runs in up to four row chunks, and
    /// each chunk's all-reduce overlaps the next chunk. `usize::MAX` turns the overlap off. All ranks must agree.
    #[must_use]
    pub fn overlap_rows(self, rows: usize) -> Self {
        Self { overlap_rows: rows.max(1), ..self }
    }

    /// A copy of this context on `stream`. Where two streams use one layer, order them with [`Stream::wait_for`].
    #[must_use]
    pub fn on(&self, stream: &Stream) -> Self {
        Self { stream: stream.clone(), ..self.clone() }
    }

    /// Uses only the `sm_80` kernels, as on a GPU other than Hopper.
    #[must_use]
    pub fn portable(self, is_portable: bool) -> Self {
        Self { is_portable, ..self }
    }

    /// Sets the seed. Layers made in the same order from the same seed have the same weights, on any device.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { next_seed: Arc::new(seed.wrapping_mul(0x9E37_79B9_7F4A_7C15).into()), ..self }
    }

    /// The stream that layers queue their work on.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// The device that layers run on.
    pub fn device(&self) -> &Device {
        self.stream.device()
    }

    pub(crate) fn draw_seed(&self) -> u64 {
        self.next_seed.fetch_add(1, Ordering::Relaxed)
    }

    pub(crate) fn arch(&self) -> Arch {
        self.device().best_arch(self.is_portable)
    }

    pub(crate) fn empty<T: Element>(&self, shape: impl AsRef<[usize]>) -> Result<Tensor<T>> {
        Ok(self.stream.empty(T::DTYPE, shape)?.typed()?)
    }

    pub(crate) fn kernel<K: Kernel>(&self) -> Result<Launcher<K>> {
        Ok(self.device().kernel_for(self.arch())?.on(&self.stream))
    }

    pub(crate) fn gemm<'a, A, B>(&'a self, a: &'a Tensor<A>, b: &'a Tensor<B>) -> Gemm<'a> {
        Gemm::new(a, b).portable(self.is_portable).on(&self.stream)
    }
}
