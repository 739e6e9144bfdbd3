//! CUDA graphs: recorded work that is replayed with one call.

use std::fmt;
use std::sync::{Arc, Mutex};

use crate::device::backend::{Command, Foreign, Handle, Recorded};
use crate::device::queue::{Buffer, HostStep, Progress, Recording, refuse_if_capturing, share_dependencies};
use crate::device::stream::Stream;
use crate::error::{Error, Result};
use crate::sync::lock;

/// Work that [`Stream::capture`] recorded. It keeps the tensors and the workspace that it uses alive.
pub struct Graph {
    stream: Stream,
    /// The driver's graphs must not be used by two threads at once.
    handle: Mutex<Handle>,
    buffers: Vec<Arc<Buffer>>,
    host_steps: Vec<HostStep>,
    ranks: Vec<Arc<Progress>>,
    /// The closures that queued other libraries' kernels, which keep those kernels' resources alive.
    _foreign: Vec<Foreign>,
}

impl Graph {
    pub(super) fn capture(stream: &Stream, work: impl FnOnce() -> Result<()>) -> Result<Self> {
        let Recording { commands, mut buffers, workspaces, host_steps, ranks, .. } =
            Recording::of(&stream.state, work)?;
        buffers.extend(workspaces.into_buffers());
        buffers.sort_by_key(Arc::as_ptr);
        buffers.dedup_by_key(|buffer| Arc::as_ptr(buffer));
        buffers.iter().try_for_each(|buffer| buffer.use_on(stream.queue()))?;
        let foreign = |command: &Recorded| if let Command::Foreign(call) = command { Some(call.clone()) } else { None };
        let _foreign = commands.iter().filter_map(foreign).collect();
        // NCCL connects at its first reduction, even in a capture, and that may wait for the work that is queued.
        let (handle, _) = stream.in_spans(&ranks, || stream.queue().backend.create_graph(commands))?;
        Ok(Self { stream: stream.clone(), handle: Mutex::new(handle), buffers, host_steps, ranks, _foreign })
    }

    /// Queues the graph on the stream that captured it. Its kernels read the tensors' values at the time that they run.
    pub fn launch(&self) -> Result<()> {
        refuse_if_capturing("launch a graph")?;
        let queue = self.stream.queue();
        let outdated = |reason| Error::BadKernel { kernel: "Graph::launch", reason };
        self.host_steps.iter().try_for_each(|step| step().map_err(outdated))?;
        let launch = || queue.backend.launch_graph(queue.handle, *lock(&self.handle));
        let ((), reductions) = self.stream.in_spans(&self.ranks, launch)?;
        self.stream.reset_shared_scratch();
        share_dependencies(self.buffers.iter().map(|buffer| &buffer.dependencies), reductions);
        self.stream.expect_faults();
        Ok(())
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        self.stream.queue().backend.destroy_graph(*lock(&self.handle));
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph").field("stream", &self.stream).field("buffers", &self.buffers.len()).finish()
    }
}
