//! The interface that the CUDA driver and the simulator both implement.

pub(crate) mod cuda;
pub mod inspection;
pub(crate) mod simulator;
mod usage;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::usage::Usage;
use crate::device::simulator_cost::SimulatorCost;
use crate::error::Result;
use crate::{Compiled, DType, Summary};

/// A backend's opaque handle of a stream, event, graph or kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Handle(pub usize);

/// A tiled tensor map. Dimension 0 is the contiguous one, and elements outside the tensor load as zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TensorMapSpec {
    pub dtype: DType,
    pub address: u64,
    pub rank: usize,
    pub dims: [u64; 5],
    /// The strides of dimensions 1 and up.
    pub strides_bytes: [u64; 4],
    pub box_dims: [u32; 5],
    /// The traversal stride of each dimension: with a stride of n, a box takes every nth element that it spans.
    pub element_strides: [u32; 5],
    /// 0, 32, 64 or 128.
    pub swizzle_bytes: u32,
    /// The bytes from `address` to the tensor's end. A map of overlapping windows describes more than there are.
    pub span_bytes: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Kernel {
    pub handle: Handle,
    pub compiled: &'static Compiled,
    /// The size of the kernel's single parameter.
    pub parameter_bytes: usize,
}

/// Queues another library's work on the stream that it is given.
pub(crate) type Foreign = Arc<dyn Fn(Handle) -> Result<()> + Send + Sync>;

/// Work for a stream. A launch borrows its parameter, and a recorded one owns it.
pub(crate) enum Command<Words> {
    /// `parameter` covers at least the kernel's `parameter_bytes`.
    Launch {
        kernel: Kernel,
        grid: [u32; 3],
        block: [u32; 3],
        /// The blocks of a cluster, along x, if the launch chooses them.
        cluster_blocks: Option<u32>,
        parameter: Words,
    },
    Fill {
        address: u64,
        byte: u8,
        bytes: u64,
    },
    Copy {
        from: u64,
        to: u64,
        bytes: u64,
    },
    Foreign(Foreign),
}

pub(crate) type Recorded = Command<Vec<u64>>;

impl<Words: AsRef<[u64]>> Command<Words> {
    pub fn convert<'a, Other: From<&'a [u64]>>(&'a self) -> Command<Other> {
        match *self {
            Self::Launch { kernel, grid, block, cluster_blocks, ref parameter } => {
                Command::Launch { kernel, grid, block, cluster_blocks, parameter: parameter.as_ref().into() }
            }
            Self::Fill { address, byte, bytes } => Command::Fill { address, byte, bytes },
            Self::Copy { from, to, bytes } => Command::Copy { from, to, bytes },
            Self::Foreign(ref call) => Command::Foreign(call.clone()),
        }
    }
}

/// A GPU or the simulator. Callers pass only live handles of the same backend, and ranges within live allocations.
pub(crate) trait Backend: Send + Sync {
    /// Makes the GPU's context current on this thread, for other libraries. The simulator returns `None`.
    fn enter(&self) -> Result<Option<cuda::Current>> {
        Ok(None)
    }

    /// Allocates in stream order: work queued on `stream` from now on may use the memory.
    fn allocate(&self, stream: Handle, bytes: u64) -> Result<u64>;
    /// Frees once the work now queued on `stream` has ended.
    fn free(&self, stream: Handle, address: u64) -> Result<()>;
    fn free_bytes(&self) -> Result<u64>;
    fn usage(&self) -> &Usage;
    /// Sets how much freed memory stays mapped, if this backend keeps any.
    fn keep_freed_bytes(&self, _bytes: u64) -> Result<()> {
        Ok(())
    }
    /// Copies after the work queued on `stream`, and waits for the copy.
    fn write(&self, stream: Handle, address: u64, bytes: &[u8]) -> Result<()>;
    /// Copies after the work queued on `stream`, and waits for the copy.
    fn read(&self, stream: Handle, address: u64, bytes: &mut [u8]) -> Result<()>;

    fn load(&self, compiled: &'static Compiled, ptx: &str) -> Result<Handle>;
    fn resident_blocks(&self, kernel: &Kernel, threads: u32) -> Result<u32>;
    fn tensor_map(&self, spec: &TensorMapSpec) -> Result<[u64; 16]>;
    /// Refuses a problem that would take this backend unreasonably long.
    fn admit(&self, _work: SimulatorCost) -> Result<()> {
        Ok(())
    }
    /// The longest estimate of a problem that was admitted, if this backend makes any.
    fn longest_estimate(&self) -> Duration {
        Duration::ZERO
    }
    /// The counters of the launches since the last call, if this backend keeps any.
    fn take_summaries(&self) -> Vec<(&'static str, Summary)> {
        Vec::new()
    }

    fn create_stream(&self) -> Result<Handle>;
    /// Destroys a stream. Work already queued on it still runs.
    fn destroy_stream(&self, stream: Handle);
    fn submit(&self, stream: Handle, command: &Command<&[u64]>) -> Result<()>;
    /// Makes later work on `stream` wait for the work now queued on `other`.
    fn wait(&self, stream: Handle, other: Handle) -> Result<()>;
    /// Waits for one stream, or for all.
    fn synchronize(&self, stream: Option<Handle>) -> Result<()>;

    fn record_event(&self, stream: Handle) -> Result<Handle>;
    /// Waits for both events.
    fn elapsed(&self, start: Handle, end: Handle) -> Result<Duration>;
    /// Whether the work before an event has ended. A backend that works at once has none to wait for.
    fn has_passed(&self, _event: Handle) -> Result<bool> {
        Ok(true)
    }
    fn destroy_event(&self, event: Handle);

    /// The id of the graph capture that another library has begun on `stream`, if any.
    fn capture_number(&self, _stream: Handle) -> Result<Option<u64>> {
        Ok(None)
    }
    /// An id of `stream` that, unlike its handle, is never reused in this process. `stream` must not be capturing.
    fn stream_id(&self, stream: Handle) -> Result<u64> {
        Ok(stream.0 as u64)
    }
    /// Lets this thread allocate, and wait on other streams, during another library's capture, until the guard drops.
    fn relax_captures(&self) -> Result<Option<cuda::Relaxed>> {
        Ok(None)
    }

    fn create_graph(&self, commands: Vec<Recorded>) -> Result<Handle>;
    fn launch_graph(&self, stream: Handle, graph: Handle) -> Result<()>;
    /// Destroys a graph. Launches of it that are already queued still run.
    fn destroy_graph(&self, graph: Handle);
}

/// A backend's stream. Buffers keep it alive, as they are freed in its order.
pub(crate) struct Queue {
    pub backend: Arc<dyn Backend>,
    pub handle: Handle,
    /// Whether another library created the stream, and will destroy it.
    pub is_borrowed: bool,
}

impl Queue {
    pub fn new(backend: Arc<dyn Backend>) -> Result<Arc<Self>> {
        Ok(Arc::new(Self { handle: backend.create_stream()?, backend, is_borrowed: false }))
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if !self.is_borrowed {
            self.backend.destroy_stream(self.handle);
        }
    }
}
