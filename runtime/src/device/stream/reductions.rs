//! Queueing all-reduces, so that a watchdog can follow their progress.

use std::sync::Arc;

use crate::device::backend::{Command, Foreign};
use crate::device::queue::{Dependency, Mark, Progress, Recording};
use crate::device::stream::Stream;
use crate::device::tensor::Tensor;
use crate::error::{Error, Result};

impl Stream {
    /// Queues `call`, which reduces `tensor` in place, as a span of `progress`.
    pub(crate) fn submit_reduction(&self, progress: &Arc<Progress>, call: Foreign, tensor: &Tensor) -> Result<()> {
        let submit = || self.submit(&Command::Foreign(call), &[tensor]);
        if Recording::with(&self.state, |recording| recording.add_ranks(progress))?.is_some() {
            return submit();
        }
        // Waiting for the tensor's other streams is no part of the span.
        tensor.buffer().use_on(self.queue())?;
        let ((), dependencies) = self.in_spans(std::slice::from_ref(progress), submit)?;
        tensor.buffer().dependencies.add(&dependencies);
        Ok(())
    }

    /// Runs `queue_work`, and tracks the work that it queues on this stream as one span of each of `ranks`.
    pub(super) fn in_spans<R>(
        &self,
        ranks: &[Arc<Progress>],
        queue_work: impl FnOnce() -> Result<R>,
    ) -> Result<(R, Vec<Dependency>)> {
        if !ranks.is_empty() && self.owners_capture()?.is_some() {
            // The owning library replays its graph without notice, so the watchdog could not time the reductions.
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
