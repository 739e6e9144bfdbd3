//! Recording a stream's work, to replay it with one call.
//!
//! Work is first recorded on the host, and only then shown to the driver. So no stream in use is ever in the driver's
//! capture mode, and the recorded code may allocate, free and load kernels.

use std::cell::RefCell;
use std::fmt;
use std::sync::{Arc, Mutex};

use super::progress::Progress;
use super::reductions::share_dependencies;
use super::workspace::Workspaces;
use crate::backend::{Command, Foreign, Handle, Recorded, lock};
use crate::tensor::Buffer;
use crate::{Error, Result, Stream, Tensor};

thread_local! {
    static RECORDING: RefCell<Option<Recording>> = const { RefCell::new(None) };
}

/// What the host does before a replay. An error says why the graph is out of date.
type HostStep = Box<dyn Fn() -> Result<(), String> + Send + Sync>;

pub(crate) struct Recording {
    stream: Stream,
    commands: Vec<Recorded>,
    buffers: Vec<Arc<Buffer>>,
    /// A graph has scratch of its own, as any thread may launch it in the middle of another's operation.
    pub(super) workspaces: Workspaces,
    pub(super) host_steps: Vec<HostStep>,
    /// Of each communicator whose reductions it holds, in the order of their addresses, which is the order to lock them in.
    ranks: Vec<Arc<Progress>>,
}

impl Recording {
    /// Gives `record` this thread's recording, if it is making one.
    #[inline]
    pub fn with<R>(stream: &Stream, record: impl FnOnce(&mut Self) -> R) -> Result<Option<R>> {
        RECORDING.with_borrow_mut(|recording| match recording {
            None => Ok(None),
            Some(recording) if recording.stream == *stream => Ok(Some(record(recording))),
            Some(_) => Err(Error::Capturing { action: "queue work on another stream" }),
        })
    }

    pub fn push(&mut self, command: &Command<&[u64]>, uses: &[&Tensor]) {
        self.commands.push(command.convert());
        let tensors = uses.iter().filter(|tensor| !self.workspaces.holds(tensor));
        self.buffers.extend(tensors.map(|tensor| tensor.buffer().clone()));
    }

    pub(super) fn add_ranks(&mut self, progress: &Arc<Progress>) {
        if let Err(place) = self.ranks.binary_search_by_key(&Arc::as_ptr(progress), Arc::as_ptr) {
            self.ranks.insert(place, progress.clone());
        }
    }
}

pub(crate) fn refuse_if_capturing(action: &'static str) -> Result<()> {
    if RECORDING.with_borrow(Option::is_some) { Err(Error::Capturing { action }) } else { Ok(()) }
}

/// Ends the recording even if the recorded code fails or panics.
struct StopRecording;

impl Drop for StopRecording {
    fn drop(&mut self) {
        RECORDING.take();
    }
}

/// Work that [`Stream::capture`] recorded. It keeps the tensors and the workspace that it uses alive.
pub struct Graph {
    stream: Stream,
    /// The driver's graphs must not be used by two threads at once.
    handle: Mutex<Handle>,
    buffers: Vec<Arc<Buffer>>,
    host_steps: Vec<HostStep>,
    ranks: Vec<Arc<Progress>>,
    /// These hold what other libraries' kernels in it need.
    _foreign: Vec<Foreign>,
}

impl Recording {
    pub(super) fn of(stream: &Stream, work: impl FnOnce() -> Result<()>) -> Result<Self> {
        refuse_if_capturing("start a second capture")?;
        let (commands, buffers, workspaces, host_steps, ranks) = Default::default();
        RECORDING.set(Some(Self { stream: stream.clone(), commands, buffers, workspaces, host_steps, ranks }));
        let _stop = StopRecording;
        work()?;
        Ok(RECORDING.take().expect("captures do not nest"))
    }

    /// Hands the commands to the driver one by one.
    pub fn replay(&self) -> Result<()> {
        let queue = self.stream.queue();
        self.commands.iter().try_for_each(|command| queue.backend.submit(queue.handle, &command.convert()))
    }
}

impl Graph {
    pub(super) fn capture(stream: &Stream, work: impl FnOnce() -> Result<()>) -> Result<Self> {
        let Recording { stream, commands, mut buffers, workspaces, host_steps, ranks } = Recording::of(stream, work)?;
        buffers.extend(workspaces.into_buffers());
        buffers.sort_by_key(Arc::as_ptr);
        buffers.dedup_by_key(|buffer| Arc::as_ptr(buffer));
        buffers.iter().try_for_each(|buffer| buffer.use_on(stream.queue()))?;
        let foreign = |command: &Recorded| if let Command::Foreign(call) = command { Some(call.clone()) } else { None };
        let _foreign = commands.iter().filter_map(foreign).collect();
        // NCCL connects at its first reduction, even in a capture, and that may wait for the work that is queued.
        let (handle, _) = stream.in_spans(&ranks, || stream.queue().backend.create_graph(commands))?;
        Ok(Self { stream, handle: Mutex::new(handle), buffers, host_steps, ranks, _foreign })
    }

    /// Queues the work on the stream that captured it. It sees the values that its tensors hold when it runs.
    pub fn launch(&self) -> Result<()> {
        refuse_if_capturing("launch a graph")?;
        let queue = self.stream.queue();
        let outdated = |reason| Error::BadKernel { kernel: "Graph::launch", reason };
        self.host_steps.iter().try_for_each(|step| step().map_err(outdated))?;
        let launch = || queue.backend.launch_graph(queue.handle, *lock(&self.handle));
        let ((), reductions) = self.stream.in_spans(&self.ranks, launch)?;
        self.stream.reset_shared_scratch();
        share_dependencies(self.buffers.iter(), reductions);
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
