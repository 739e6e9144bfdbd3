//! Tuning a convolution's weight gradient.

use super::stand_ins;
use super::tuner::{self, Trial, Tuning};
use crate::WgradVariant;
use crate::device::{Graph, Tensor};
use crate::error::Result;
use crate::ops::conv::ConvWgrad;
use crate::reference::WgradCheck;
use crate::select::Candidate;

const CHECKED_MULTIPLY_ADDS: u64 = 1 << 24;

impl ConvWgrad<'_> {
    /// Checks and times the likely candidates for the gradient into `dw`, and stores the times. This problem then gets
    /// the fastest, in later processes too. The call waits for the device, and takes a few seconds.
    ///
    /// It runs on random stand-ins, so x, dy and dW are neither read nor written. The timings go to the same file as
    /// those of [`crate::Gemm::tune`]. The simulator is refused, as its times mean nothing.
    pub fn tune<D>(&self, dw: &Tensor<D>) -> Result<Tuning<WgradVariant>> {
        let new_trial = || Ok(WgradTrial { given: *self, sets: stand_ins::sets([self.x, self.dy, dw.as_any()])? });
        tuner::tune(
            || self.selection(dw.dtype()),
            || self.explain(dw),
            || (!self.sums_nothing()).then(new_trial).transpose(),
            |trial, candidates| tuner::time_graphs(&self.stream(), trial, candidates),
        )
    }
}

struct WgradTrial<'a> {
    given: ConvWgrad<'a>,
    /// Stand-ins for x, dy and dW.
    sets: Vec<[Tensor; 3]>,
}

impl WgradTrial<'_> {
    fn wgrad<'b>(&'b self, [x, dy, _]: &'b [Tensor; 3], candidate: &'b Candidate<WgradVariant>) -> ConvWgrad<'b> {
        let mut wgrad = self.given.choosing(candidate);
        (wgrad.x, wgrad.dy) = (x, dy);
        wgrad
    }
}

impl Trial<WgradVariant> for WgradTrial<'_> {
    const MAX_CANDIDATES: usize = 20;
    const KEPT_FIRST: usize = usize::MAX;
    const MAX_PER_KERNEL: usize = 7;

    fn check(&self, candidates: &[Candidate<WgradVariant>]) -> Result<Vec<Option<String>>> {
        let set @ [.., dw] = &self.sets[0];
        let judge = |candidate| {
            let mut bare = self.wgrad(set, candidate).add_to_output(false);
            bare.scales = [None; 2];
            let plan = bare.plan(dw)?;
            let check = WgradCheck::of(&bare, dw)?.plan(&plan).budget(CHECKED_MULTIPLY_ADDS).zero_mean();
            bare.stream().fill(dw, 0xFF)?;
            bare.launch(&plan, dw)?;
            check.check(dw).map(|report| (!report.passed).then(|| report.to_string()))
        };
        candidates.iter().map(judge).collect()
    }

    fn set_count(&self) -> usize {
        self.sets.len()
    }

    fn capture(&self, candidate: &Candidate<WgradVariant>, launches: usize) -> Result<Graph> {
        let plan = self.wgrad(&self.sets[0], candidate).plan(&self.sets[0][2])?;
        let launch = |set: &[Tensor; 3]| self.wgrad(set, candidate).launch(&plan, &set[2]);
        self.given.stream().capture(|| self.sets.iter().cycle().take(launches).try_for_each(launch))
    }
}
