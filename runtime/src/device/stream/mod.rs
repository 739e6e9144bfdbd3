//! Streams, events and graphs.

mod borrowed;
mod event;
mod faults;
mod graph;
mod reductions;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;

pub use self::borrowed::Allocator;
pub use self::event::Event;
pub use self::graph::Graph;
use crate::device::backend::{Command, Handle, Queue};
use crate::device::function::Function;
use crate::device::handle::Device;
use crate::device::queue::{Buffer, Recording, StreamState, refuse_if_capturing, share_dependencies};
use crate::device::tensor::Tensor;
use crate::error::{Error, Result};
use crate::sync::lock;
use crate::{DType, Element};

/// The minimum size of a stream's counter buffer: a split-K arrival counter for each warp that a large GPU can hold.
const USUAL_COUNTER_BYTES: usize = 64 << 10;

/// A queue of work that runs in order. Clones are cheap, and name the same queue.
///
/// A stream's first use of a tensor waits for the stream that made it. Any other order between streams is set with
/// [`wait_for`](Self::wait_for).
#[derive(Clone)]
pub struct Stream {
    device: Device,
    state: Arc<StreamState>,
    allocator: Option<Arc<dyn Allocator>>,
}

impl Device {
    /// The default stream, which takes host copies and every operation that names no other stream.
    pub fn stream(&self) -> Stream {
        Stream::new(self.clone(), self.default_stream_state().clone())
    }

    /// Creates a stream whose work may overlap that of other streams.
    pub fn new_stream(&self) -> Result<Stream> {
        Ok(Stream::new(self.clone(), StreamState::new(Queue::new(self.backend().clone())?)))
    }
}

impl Stream {
    fn new(device: Device, state: Arc<StreamState>) -> Self {
        Self { device, state, allocator: None }
    }

    /// The device that runs the stream's work.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Waits for the work queued so far, and reports any invalid group size or failed all-reduce in that work.
    pub fn synchronize(&self) -> Result<()> {
        refuse_if_capturing("wait for a stream")?;
        self.queue().backend.synchronize(Some(self.queue().handle))?;
        self.report_reductions()?;
        self.state.report_faults(self.device.default_stream_state())
    }

    /// Makes later work on this stream wait for the work now queued on `other`. The host does not wait.
    pub fn wait_for(&self, other: &Self) -> Result<()> {
        refuse_if_capturing("make one stream wait for another")?;
        self.device.require("the other stream", other.device == self.device)?;
        self.queue().backend.wait(self.queue().handle, other.queue().handle)
    }

    /// Marks the end of the work queued so far, for timing.
    pub fn event(&self) -> Result<Event> {
        refuse_if_capturing("record an event")?;
        Ok(Event { handle: self.queue().backend.record_event(self.queue().handle)?, device: self.device.clone() })
    }

    /// Records the operations that `work` queues on this stream from this thread, instead of running them.
    ///
    /// Tensors that `work` uploads or zeroes are made once, now. Reading a tensor, waiting, and queueing on another
    /// stream are errors.
    pub fn capture(&self, work: impl FnOnce() -> Result<()>) -> Result<Graph> {
        Graph::capture(self, work)
    }

    /// Whether this thread is inside a [`capture`](Self::capture) on it.
    #[doc(hidden)]
    pub fn is_capturing(&self) -> bool {
        matches!(Recording::with(&self.state, |_| ()), Ok(Some(())))
    }

    /// Whether work queued now goes into a graph, captured either by Tilewright or by the library that owns the stream.
    #[doc(hidden)]
    pub fn is_in_any_capture(&self) -> Result<bool> {
        Ok(self.is_capturing() || self.owners_capture()?.is_some())
    }

    /// During a [`capture`](Self::capture), registers `step` to run on the host before each launch of the graph. An
    /// error from `step` refuses that launch. Outside a capture this does nothing.
    #[doc(hidden)]
    pub fn before_each_replay(&self, step: impl Fn() -> Result<(), String> + Send + Sync + 'static) -> Result<()> {
        Recording::with(&self.state, |recording| recording.host_steps.push(Box::new(step))).map(drop)
    }

    /// As [`capture`](Self::capture), without making a graph: the result hands each recorded command to the driver.
    #[doc(hidden)]
    pub fn record(&self, work: impl FnOnce() -> Result<()>) -> Result<impl Fn() -> Result<()>> {
        Recording::of(&self.state, work).map(|recording| move || recording.replay())
    }

    /// The stream's `CUstream` handle. It is meaningful only on a GPU.
    #[doc(hidden)]
    pub fn raw(&self) -> usize {
        self.queue().handle.0
    }

    /// Queues another library's work, which touches the tensors in `uses`. `call` is given the `CUstream` to queue it on.
    #[doc(hidden)]
    pub fn submit_foreign(
        &self,
        uses: &[&Tensor],
        call: impl Fn(usize) -> Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        self.submit(&Command::Foreign(Arc::new(move |Handle(stream)| call(stream))), uses)
    }

    /// Grows this stream's scratch memory now, so that no operation that needs up to `bytes` of it allocates.
    pub fn reserve_workspace(&self, bytes: usize) -> Result<()> {
        self.workspace(bytes).map(drop)
    }

    /// Workspace for this stream, with unspecified contents. No other caller gets it while a view of it is held.
    #[doc(hidden)]
    pub fn workspace(&self, bytes: usize) -> Result<Tensor<u8>> {
        if let Some(external) = self.external_workspace(bytes)? {
            external.buffer().dependencies.clear();
            return Ok(external);
        }
        let allocate = || self.empty(DType::U8, [bytes]).map(|fresh| fresh.buffer().clone());
        let recorded = Recording::with(&self.state, |Recording { workspaces, .. }| {
            workspaces.find(bytes).map_or_else(|| Ok(workspaces.add(allocate()?)), Ok)
        })?;
        let buffer = recorded.unwrap_or_else(|| {
            let mut workspaces = lock(&self.state.workspaces);
            let Some(found) = workspaces.find(bytes) else {
                workspaces.free_idle();
                return allocate().map(|fresh| workspaces.add(fresh));
            };
            Ok(found)
        })?;
        self.scratch(buffer, bytes)
    }

    /// The first `bytes` of a scratch buffer. No value passes from one user to the next, so dependencies are cleared.
    fn scratch(&self, buffer: Arc<Buffer>, bytes: usize) -> Result<Tensor<u8>> {
        buffer.dependencies.clear();
        Tensor::prefix(&self.device, buffer, bytes)
    }

    /// At least `count` zeroed `u32` counters. Each kernel resets them to zero, so a stream's launches can share them.
    pub(crate) fn counters(&self, count: usize) -> Result<Tensor<u8>> {
        let bytes = count * size_of::<u32>();
        if let Some(capture) = self.owners_capture()? {
            let buffer = self.counters_of_capture(capture, bytes.max(USUAL_COUNTER_BYTES))?;
            return Tensor::prefix(&self.device, buffer, bytes);
        }
        let mut counters = lock(&self.state.counters);
        if counters.as_ref().is_none_or(|buffer| buffer.bytes < bytes as u64) {
            *counters = Some(self.zeroed_now(bytes.max(USUAL_COUNTER_BYTES))?);
        }
        self.scratch(counters.clone().expect("they were just made"), bytes)
    }

    /// As [`Device::empty`], but allocated and freed in this stream's order, so that no other stream is waited for.
    pub fn empty(&self, dtype: DType, shape: impl AsRef<[usize]>) -> Result<Tensor> {
        let shape = shape.as_ref();
        self.external(dtype, shape).unwrap_or_else(|| Tensor::allocate(&self.device, self.queue(), dtype, shape))
    }

    /// As [`Device::zeros`], in this stream's order. A graph zeroes it again at each launch.
    pub fn zeros<T: Element>(&self, shape: impl AsRef<[usize]>) -> Result<Tensor<T>> {
        let tensor = self.empty(T::DTYPE, shape)?;
        self.fill(&tensor, 0)?;
        tensor.typed()
    }

    /// Queues a kernel whose one parameter is `parameters`. `uses` lists every tensor that it touches.
    pub(crate) fn launch(
        &self,
        function: &Function,
        grid: [u32; 3],
        block: [u32; 3],
        parameters: &[u64],
        uses: &[&Tensor],
    ) -> Result<()> {
        self.launch_clusters(function, (grid, block), None, parameters, uses)
    }

    /// As [`launch`](Self::launch), with the blocks of a cluster along x, for a kernel whose code does not fix them.
    pub(crate) fn launch_clusters(
        &self,
        function: &Function,
        (grid, block): ([u32; 3], [u32; 3]),
        cluster_blocks: Option<u32>,
        parameters: &[u64],
        uses: &[&Tensor],
    ) -> Result<()> {
        let kernel = *function.kernel();
        self.device.require("the plan or kernel", function.is_on(self.device.backend()))?;
        if size_of_val(parameters) < kernel.parameter_bytes {
            let (wanted, given) = (kernel.parameter_bytes, size_of_val(parameters));
            let reason = format!("its parameter has {wanted} bytes, but {given} were given");
            return Err(Error::BadKernel { kernel: kernel.compiled.name, reason });
        }
        self.submit(&Command::Launch { kernel, grid, block, cluster_blocks, parameter: parameters }, uses)
    }

    /// Sets every byte from a tensor's first element to its last, gaps included.
    #[doc(hidden)]
    pub fn fill(&self, tensor: &Tensor, byte: u8) -> Result<()> {
        match tensor.span_bytes() {
            0 => Ok(()),
            bytes => self.submit(&Command::Fill { address: tensor.address(), byte, bytes }, &[tensor]),
        }
    }

    /// Copies a row-major tensor to another of its type and length, which it does not overlap.
    #[doc(hidden)]
    pub fn copy(&self, from: &Tensor, to: &Tensor) -> Result<()> {
        assert!(from.span_bytes() == to.span_bytes() && from.is_row_major() && to.is_row_major());
        match from.span_bytes() {
            0 => Ok(()),
            bytes => self.submit(&Command::Copy { from: from.address(), to: to.address(), bytes }, &[from, to]),
        }
    }

    #[inline]
    pub(crate) fn submit(&self, command: &Command<&[u64]>, uses: &[&Tensor]) -> Result<()> {
        self.device.require("a tensor", uses.iter().all(|tensor| *tensor.device() == self.device))?;
        if Recording::with(&self.state, |recording| recording.push(command, uses.iter().map(|tensor| tensor.buffer())))?
            .is_some()
        {
            return Ok(());
        }
        let queue = self.queue();
        uses.iter().try_for_each(|tensor| tensor.buffer().use_on(queue))?;
        share_dependencies(uses.iter().map(|tensor| &tensor.buffer().dependencies), Vec::new());
        queue.backend.submit(queue.handle, command)
    }

    /// Clears the all-reduce dependencies of the counters and the fault word, which graphs share with other work.
    fn reset_shared_scratch(&self) {
        let counters = lock(&self.state.counters);
        counters.iter().chain(self.state.faults.word.get()).for_each(|buffer| buffer.dependencies.clear());
    }

    #[inline]
    fn queue(&self) -> &Arc<Queue> {
        &self.state.queue
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.state, &other.state)
    }
}

impl Eq for Stream {}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stream").field(&self.device).field(&Arc::as_ptr(&self.state)).finish()
    }
}
