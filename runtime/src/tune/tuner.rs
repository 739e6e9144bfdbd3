//! The steps of tuning, which are the same for every operation.

use std::path::PathBuf;
use std::time::Duration;

use super::timing;
use crate::GemmVariant;
use crate::device::{Graph, Stream};
use crate::error::{Error, Result};
use crate::select::timings::Store;
use crate::select::{Candidate, Explanation, Selection, Variant};

/// A candidate is timed only if the cost model puts it within this factor of the best.
const LIKELY_FACTOR: f64 = 1.6;
/// The GPU time for all candidates together.
const BUDGET: Duration = Duration::from_millis(400);
/// A graph runs for about this long, so that the gap between two graphs does not count.
const GRAPH_US: f64 = 1000.0;

/// What [`Gemm::tune`](crate::Gemm::tune) or [`ConvWgrad::tune`](crate::ConvWgrad::tune) found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tuning<V: Variant = GemmVariant> {
    /// The ranking as it now stands, the winner first.
    pub explanation: Explanation<V>,
    /// The candidates whose results were wrong, and how. They were not timed.
    pub rejected: Vec<(Candidate<V>, String)>,
    /// The file that now holds the timings. If there is none, the explanation's notes say why.
    pub file: Option<PathBuf>,
}

/// One call of an operation, on random stand-ins for the caller's tensors.
pub(super) trait Trial<V: Variant> {
    const MAX_CANDIDATES: usize;
    /// How many of the best are timed even if they share a kernel, before other kernels get their turn.
    const KEPT_FIRST: usize;
    /// The most candidates of one kernel, so that its splits or cuts do not crowd out the other kernels.
    const MAX_PER_KERNEL: usize;

    /// What is wrong with each candidate's result, if anything is.
    fn check(&self, candidates: &[Candidate<V>]) -> Result<Vec<Option<String>>>;
    /// The number of sets of stand-ins. Together they exceed the L2.
    fn set_count(&self) -> usize;
    /// Captures a graph of `launches` launches of the whole operation, cycling through the sets.
    fn capture(&self, candidate: &Candidate<V>, launches: usize) -> Result<Graph>;
}

/// Tunes `selection`. `make_trial` gives `None` for an empty problem, and `timer` each candidate's microseconds.
pub(super) fn tune<'a, V: Variant, T: Trial<V>>(
    selection: impl FnOnce() -> Selection<'a, V>,
    explain: impl Fn() -> Result<Explanation<V>>,
    make_trial: impl FnOnce() -> Result<Option<T>>,
    timer: impl FnOnce(&T, &[Candidate<V>]) -> Result<Vec<f64>>,
) -> Result<Tuning<V>> {
    let refuse = |reason: &str| Error::CannotTune { reason: reason.to_owned() };
    // Explaining checks the arguments, so it comes first.
    let likely = likely::<V, T>(explain()?.candidates);
    let selection = selection();
    let device = selection.device;
    let store = Store::of(device, device.description()).ok_or_else(|| {
        refuse("times on the simulator mean nothing; use a GPU, or `explain` for the model's ranking")
    })?;
    let trial = make_trial()?.ok_or_else(|| refuse("an empty problem has nothing to time"))?;
    device.load(likely.iter().filter_map(|candidate| candidate.variant.capabilities().compiled));

    let (mut right, mut rejected) = (Vec::new(), Vec::new());
    for (complaint, candidate) in trial.check(&likely)?.into_iter().zip(likely) {
        match complaint {
            Some(complaint) => rejected.push((candidate, complaint)),
            None => right.push(candidate),
        }
    }
    if let ([(candidate, complaint), ..], []) = (&rejected[..], &right[..]) {
        return Err(refuse(&format!("no candidate gives a right result; {candidate}: {complaint}")));
    }

    // A nanosecond is finer than the timer, and short numbers survive being read and written again.
    let times = timer(&trial, &right)?.into_iter().map(|us| (us * 1e3).round().max(1.0) / 1e3);
    let times: Vec<_> = right.iter().map(|candidate| candidate.choice).zip(times).collect();
    let (file, remark) = store.remember(&selection.key(device.description()), &times);
    V::cache().forget(device.id());
    let mut explanation = explain()?;
    explanation.notes.extend(remark);
    Ok(Tuning { explanation, rejected, file })
}

/// The candidates to time. After [`Trial::KEPT_FIRST`], each kernel's best comes before any kernel's second best.
///
/// Whatever was timed before is timed again, because times from two runs do not compare well.
fn likely<V: Variant, T: Trial<V>>(mut ranked: Vec<Candidate<V>>) -> Vec<Candidate<V>> {
    ranked.sort_by(|a, b| a.modelled_us.total_cmp(&b.modelled_us));
    let limit_us = LIKELY_FACTOR * ranked[0].modelled_us;
    let kernel = |candidate: &Candidate<V>| (candidate.variant.name(), candidate.swapped);
    let better_of_kernel = |at: usize| ranked[..at].iter().filter(|other| kernel(other) == kernel(&ranked[at])).count();
    let mut picks: Vec<_> = (0..ranked.len()).filter(|&at| ranked[at].modelled_us <= limit_us).collect();
    picks.retain(|&at| better_of_kernel(at) < T::MAX_PER_KERNEL);
    picks.sort_by_key(|&at| if at < T::KEPT_FIRST { 0 } else { better_of_kernel(at) });
    picks.truncate(T::MAX_CANDIDATES);
    let is_picked = |(at, candidate): &(usize, Candidate<V>)| picks.contains(at) || candidate.measured_us.is_some();
    ranked.into_iter().enumerate().filter(is_picked).map(|(_, candidate)| candidate).collect()
}

/// The median microseconds of a launch of each candidate, from graphs that take turns on `stream`.
pub(super) fn time_graphs<V: Variant>(
    stream: &Stream,
    trial: &impl Trial<V>,
    candidates: &[Candidate<V>],
) -> Result<Vec<f64>> {
    let launches = ((GRAPH_US / candidates[0].modelled_us) as usize).clamp(4, 512).next_multiple_of(trial.set_count());
    let graphs = candidates.iter().map(|candidate| trial.capture(candidate, launches)).collect::<Result<Vec<_>>>()?;
    timing::medians(stream, &graphs, launches, BUDGET)
}
