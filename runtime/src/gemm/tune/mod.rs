//! Measures a product's likely candidates, and remembers their times for selection.

mod key;
#[cfg(test)]
mod tests;
mod trial;

use std::path::PathBuf;

pub(super) use self::key::key;
use self::trial::Trial;
use super::select::{self, Choice, Problem};
use super::{Candidate, Explanation, Gemm, shortlist};
use crate::bench::timing;
use crate::tuning::{self, BUDGET, REACH};
use crate::{Error, GemmVariant, Result, Stream, Tensor};

const MOST_CANDIDATES: usize = 12;
/// Of one variant and swap, so that one kernel's splits do not crowd out the other kernels.
const MOST_SPLITS: usize = 3;

/// What [`Gemm::tune`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tuning {
    /// The ranking as it now stands, the winner first.
    pub explanation: Explanation,
    /// The candidates whose results were wrong, and how. They were not timed.
    pub rejected: Vec<(Candidate, String)>,
    /// The file that now holds the timings. If there is none, the explanation's notes say why.
    pub file: Option<PathBuf>,
}

/// Gives the microseconds of a launch of each candidate.
type Timer<'a> = &'a dyn Fn(&Stream, &Trial<'_>, &[Candidate]) -> Result<Vec<f64>>;

impl Gemm<'_> {
    /// Checks and times the likely candidates for the product into `d`, and remembers the times. From then on, this
    /// problem gets the fastest, in later processes too. It waits for the device, and takes about a second.
    ///
    /// Random stand-ins take the place of A, B, D and every other output, which are neither read nor written. Any other
    /// input is used as it is given. The environment variable `TILEWRIGHT_TUNING` names the file of timings, or is `off` for none; a file
    /// that cannot be written is no error. The simulator is refused, as its times mean nothing.
    pub fn tune<D>(&self, d: &Tensor<D>) -> Result<Tuning> {
        self.tune_with(d.as_any(), &time_graphs)
    }

    fn tune_with(&self, d: &Tensor, timer: Timer<'_>) -> Result<Tuning> {
        let (device, refuse) = (self.a.device(), |reason: &str| Error::CannotTune { reason: reason.to_owned() });
        let ranked = self.explain(d)?.candidates;
        let Some(store) = device.choices().store(device.description()) else {
            return Err(refuse("times on the simulator mean nothing; use a GPU, or `explain` for the model's ranking"));
        };
        if d.is_empty() || self.a.is_empty() {
            return Err(refuse("an empty product has nothing to time"));
        }
        let (likely, stream) = (likely(ranked), self.stream());
        device.load(likely.iter().filter_map(|candidate| candidate.variant.compiled));
        let trial = Trial::new(*self, d, &stream)?;
        let (mut right, mut rejected) = (Vec::new(), Vec::new());
        for (complaint, candidate) in trial.check(&likely)?.into_iter().zip(likely) {
            match complaint {
                Some(complaint) => rejected.push((candidate, complaint)),
                None => right.push(candidate),
            }
        }
        if let (Some((candidate, complaint)), true) = (rejected.first(), right.is_empty()) {
            return Err(refuse(&format!("no candidate gives a right result; {candidate}: {complaint}")));
        }
        let times = timer(&stream, &trial, &right)?.into_iter().map(tuning::rounded);
        let times: Vec<_> = right.iter().map(Candidate::choice).zip(times).collect();
        let (file, remark) = store.remember(&key(device.description(), self.family.name, &self.problem(d)), &times);
        device.choices().products.forget();
        let mut explanation = self.explain(d)?;
        explanation.notes.extend(remark);
        Ok(Tuning { explanation, rejected, file })
    }

    /// The remembered winner, or else the model's choice.
    pub(super) fn choose(&self, problem: &Problem, variants: &'static [GemmVariant]) -> Option<Choice<'static>> {
        let device = self.a.device().description();
        let store = self.a.device().choices().store(device).filter(|store| !store.is_empty());
        let timings = store.map(|store| store.timings(&key(device, self.family.name, problem)));
        let modelled = shortlist::select(problem, device, variants)?;
        let Some(timings) = timings.filter(|timings| !timings.is_empty()) else { return Some(modelled) };
        let mut choices = vec![modelled];
        select::weigh(problem, device, variants, |_, choice, _| choices.push(choice));
        timings.winner(&choices).or(Some(modelled))
    }

    /// Selects as for a problem that is new to the device, for the benchmark of that.
    pub(crate) fn select_afresh(&self, d: &Tensor) -> Option<&'static GemmVariant> {
        self.choose(&self.problem(d), self.family.variants).map(|choice| choice.variant)
    }
}

/// Each kernel's best split before any kernel's second, and whatever was timed before: times from two runs do not
/// compare well, so all are renewed.
fn likely(mut ranked: Vec<Candidate>) -> Vec<Candidate> {
    ranked.sort_by(|a, b| a.modelled_us.total_cmp(&b.modelled_us));
    let limit_us = REACH * ranked[0].modelled_us;
    let kernel = |candidate: &Candidate| (candidate.variant.name, candidate.swapped);
    let better_splits = |at: usize| ranked[..at].iter().filter(|other| kernel(other) == kernel(&ranked[at])).count();
    let mut picks: Vec<_> = (0..ranked.len()).filter(|&at| ranked[at].modelled_us <= limit_us).collect();
    picks.retain(|&at| better_splits(at) < MOST_SPLITS);
    // The very best stay, whichever kernel they share.
    picks.sort_by_key(|&at| if at < MOST_CANDIDATES / 3 { 0 } else { better_splits(at) });
    picks.truncate(MOST_CANDIDATES);
    let is_picked = |(at, candidate): &(usize, Candidate)| picks.contains(at) || candidate.measured_us.is_some();
    ranked.into_iter().enumerate().filter(is_picked).map(|(_, candidate)| candidate).collect()
}

fn time_graphs(stream: &Stream, trial: &Trial<'_>, candidates: &[Candidate]) -> Result<Vec<f64>> {
    let launches = trial.launches(tuning::launches(candidates[0].modelled_us));
    let graphs = candidates.iter().map(|candidate| trial.capture(candidate, launches)).collect::<Result<Vec<_>>>()?;
    timing::medians(stream, &graphs, launches, BUDGET)
}
