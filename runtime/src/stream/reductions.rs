//! Queueing reductions across ranks, and following which tensors depend on one that may yet be aborted.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::graph::Recording;
use super::progress::{Mark, Progress};
use crate::backend::{Command, Foreign, lock};
use crate::tensor::Buffer;
use crate::{Error, Result, Stream, Tensor};

/// The spans of one rank's [`Progress`], up to this number.
#[derive(Clone)]
pub(crate) struct Dependency {
    progress: Arc<Progress>,
    number: u64,
}

impl Dependency {
    /// On a reduction that has failed before it could be queued.
    pub fn failed(rank: usize, reason: String) -> Self {
        let progress = Progress::new(rank);
        progress.fail(reason);
        Self { progress, number: 1 }
    }

    fn join(&self, all: &mut Vec<Self>) {
        match all.iter_mut().find(|known| Arc::ptr_eq(&known.progress, &self.progress)) {
            Some(known) => known.number = known.number.max(self.number),
            None => all.push(self.clone()),
        }
    }
}

/// The reductions that must end well for a buffer's values, or a stream's work, to be right.
#[derive(Default)]
pub(crate) struct Dependencies {
    /// Spares a launch the lock, as most buffers never have any.
    has_any: AtomicBool,
    all: Mutex<Vec<Dependency>>,
}

impl Dependencies {
    pub fn add(&self, new: &[Dependency]) {
        let mut all = lock(&self.all);
        new.iter().for_each(|dependency| dependency.join(&mut all));
        self.has_any.store(!all.is_empty(), Ordering::Relaxed);
    }

    /// Forgets those that have ended well, and adds the others to `found`.
    #[inline]
    fn gather(&self, found: &mut Vec<Dependency>) {
        if self.has_any.load(Ordering::Relaxed) {
            let mut all = lock(&self.all);
            all.retain(|it| !it.progress.has_ended_well(it.number));
            all.iter().for_each(|dependency| dependency.join(found));
            self.has_any.store(!all.is_empty(), Ordering::Relaxed);
        }
    }

    #[inline]
    pub fn clear(&self) {
        if self.has_any.swap(false, Ordering::Relaxed) {
            lock(&self.all).clear();
        }
    }

    /// Waits for them, and gives the error of one that has failed.
    pub fn wait(&self) -> Result<()> {
        let mut open = Vec::new();
        self.gather(&mut open);
        open.iter().try_for_each(|it| it.progress.wait_for(it.number))
    }
}

/// Notes that one launch uses all these buffers. It is not known which it writes, so each takes on the dependencies of all.
#[inline]
pub(super) fn share_dependencies<'a>(buffers: impl Iterator<Item = &'a Arc<Buffer>> + Clone, mut all: Vec<Dependency>) {
    buffers.clone().for_each(|buffer| buffer.dependencies.gather(&mut all));
    if !all.is_empty() {
        buffers.for_each(|buffer| buffer.dependencies.add(&all));
    }
}

impl Stream {
    /// Queues `call`, which reduces `tensor` in place, as a span of `progress`.
    pub(crate) fn submit_reduction(&self, progress: &Arc<Progress>, call: Foreign, tensor: &Tensor) -> Result<()> {
        let submit = || self.submit(&Command::Foreign(call), &[tensor]);
        if Recording::with(self, |recording| recording.add_ranks(progress))?.is_some() {
            return submit();
        }
        // Waiting for the tensor's other streams is no part of the span.
        tensor.buffer().use_on(self.queue())?;
        let ((), dependencies) = self.in_spans(std::slice::from_ref(progress), submit)?;
        tensor.buffer().dependencies.add(&dependencies);
        Ok(())
    }

    /// Makes what `queue_work` queues on this stream a span of each of `ranks`.
    pub(super) fn in_spans<R>(
        &self,
        ranks: &[Arc<Progress>],
        queue_work: impl FnOnce() -> Result<R>,
    ) -> Result<(R, Vec<Dependency>)> {
        if !ranks.is_empty() && self.owners_capture()?.is_some() {
            // Nobody says when the owner replays its graph, so the reductions would have no time limit.
            return Err(Error::Capturing { action: "reduce across ranks on another library's stream" });
        }
        let spans = ranks.iter().map(|progress| progress.open(self.mark()?)).collect::<Result<Vec<_>>>()?;
        let (outcome, mut dependencies) = (queue_work()?, Vec::new());
        for (span, progress) in spans.into_iter().zip(ranks) {
            dependencies.push(Dependency { progress: progress.clone(), number: span.number });
            span.close(self.mark()?);
        }
        if !dependencies.is_empty() {
            self.state.reductions.add(&dependencies);
        }
        Ok((outcome, dependencies))
    }

    /// Reports, once, that a reduction on this stream has failed.
    pub(super) fn report_reductions(&self) -> Result<()> {
        self.state.reductions.wait().inspect_err(|_| self.state.reductions.clear())
    }

    fn mark(&self) -> Result<Mark> {
        let event = self.event()?;
        Ok(Box::new(move || event.has_passed()))
    }
}
