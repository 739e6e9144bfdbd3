//! Records the work that a thread queues on a stream, in order to make a graph of it.
//!
//! Work is first recorded on the host, and then captured on a private stream. So no stream in use is ever in the
//! driver's capture mode, and the recorded code may allocate, free and load kernels.

use std::cell::RefCell;
use std::sync::Arc;

use super::buffer::Buffer;
use super::progress::Progress;
use super::state::StreamState;
use super::workspace::Workspaces;
use crate::device::backend::{Command, Recorded};
use crate::error::{Error, Result};

thread_local! {
    static RECORDING: RefCell<Option<Recording>> = const { RefCell::new(None) };
}

/// A step that the host runs before each replay of a graph. An error says why the graph is out of date.
pub(crate) type HostStep = Box<dyn Fn() -> Result<(), String> + Send + Sync>;

pub(crate) struct Recording {
    stream: Arc<StreamState>,
    pub commands: Vec<Recorded>,
    pub buffers: Vec<Arc<Buffer>>,
    /// The graph's own workspace, as any thread may launch it between the kernels of another thread's operation.
    pub workspaces: Workspaces,
    pub host_steps: Vec<HostStep>,
    /// The progress of each communicator with a recorded all-reduce, sorted by address, which is the locking order.
    pub ranks: Vec<Arc<Progress>>,
}

impl Recording {
    /// Records what `work` queues on `stream` from this thread.
    pub fn of(stream: &Arc<StreamState>, work: impl FnOnce() -> Result<()>) -> Result<Self> {
        refuse_if_capturing("start a second capture")?;
        let (commands, buffers, workspaces, host_steps, ranks) = Default::default();
        RECORDING.set(Some(Self { stream: stream.clone(), commands, buffers, workspaces, host_steps, ranks }));
        let _stop = StopRecording;
        work()?;
        Ok(RECORDING.take().expect("captures do not nest"))
    }

    pub fn replay(&self) -> Result<()> {
        let queue = &self.stream.queue;
        self.commands.iter().try_for_each(|command| queue.backend.submit(queue.handle, &command.convert()))
    }

    /// Calls `record` on this thread's recording, if any. A recording of another stream is an error.
    #[inline]
    pub fn with<R>(stream: &Arc<StreamState>, record: impl FnOnce(&mut Self) -> R) -> Result<Option<R>> {
        RECORDING.with_borrow_mut(|recording| match recording {
            None => Ok(None),
            Some(recording) if Arc::ptr_eq(&recording.stream, stream) => Ok(Some(record(recording))),
            Some(_) => Err(Error::Capturing { action: "queue work on another stream" }),
        })
    }

    pub fn push<'a>(&mut self, command: &Command<&[u64]>, uses: impl Iterator<Item = &'a Arc<Buffer>>) {
        self.commands.push(command.convert());
        self.buffers.extend(uses.filter(|buffer| !self.workspaces.holds(buffer)).cloned());
    }

    pub fn add_ranks(&mut self, progress: &Arc<Progress>) {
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
