//! Tuning a dense or grouped GEMM.

use tilewright_dsl::parameter::Kind;

use super::stand_ins;
use super::tuner::{self, Trial, Tuning};
use crate::GemmVariant;
use crate::device::{Graph, Stream, Tensor};
use crate::error::Result;
use crate::launch::{Value, is_written};
use crate::ops::gemm::{Gemm, GroupedGemm};
use crate::ops::weights::QuantizedWeights;
use crate::reference::{self, GemmCheck, GroupedCheck};
use crate::select::Candidate;

/// The reference check's budget, which covers about 128 rows by 128 columns of a large GEMM.
const CHECKED_MULTIPLY_ADDS: u64 = 1 << 26;
/// The tolerance between two candidates' results. Rounding alone makes fp8 outputs differ by a few percent.
const MAX_RMS_DIFFERENCE: f64 = 0.05;

impl Gemm<'_> {
    /// Checks and times the likely candidates for the GEMM into `d`, and stores the times. This problem then gets the
    /// fastest, in later processes too. The call waits for the device, and takes about a second.
    ///
    /// Random stand-ins replace A, B, D and every other output, so these are neither read nor written. Other inputs are
    /// used as given. The environment variable `TILEWRIGHT_TUNING` names the timings file, or is `off` for none; an
    /// unwritable file is not an error. The simulator is refused, as its times mean nothing.
    pub fn tune<D>(&self, d: &Tensor<D>) -> Result<Tuning> {
        self.tune_with(d.as_any(), |trial, candidates| tuner::time_graphs(trial.stream, trial, candidates))
    }

    /// Tunes with a `timer` that gives the microseconds of each candidate.
    pub(super) fn tune_with(
        &self,
        d: &Tensor,
        timer: impl FnOnce(&GemmTrial<'_>, &[Candidate]) -> Result<Vec<f64>>,
    ) -> Result<Tuning> {
        let stream = self.stream();
        let has_work = !d.is_empty() && !self.a.is_empty();
        let make_trial = || has_work.then(|| GemmTrial::new(*self, d, &stream)).transpose();
        tuner::tune(|| self.selection(d), || self.explain(d), make_trial, timer)
    }
}

impl GroupedGemm<'_> {
    /// As [`Gemm::tune`], with the group sizes that the device holds now. The winner is then used for all sizes.
    pub fn tune<D>(&self, output: &Tensor<D>) -> Result<Tuning> {
        self.as_gemm(output.as_any(), |gemm| gemm.tune(output))
    }
}

pub(super) struct GemmTrial<'a> {
    given: Gemm<'a>,
    pub stream: &'a Stream,
    /// Stand-ins for A, B and D, in enough sets to exceed twice the L2.
    sets: Vec<[Tensor; 3]>,
    /// A copy of the caller's quantised weights for each set. A set's B then gives only their shape.
    weights: Vec<QuantizedWeights>,
    amax: Option<Tensor>,
    /// A stand-in for each argument that a family's epilogue writes.
    outputs: Vec<Option<Tensor>>,
}

impl<'a> GemmTrial<'a> {
    fn new(given: Gemm<'a>, d: &Tensor, stream: &'a Stream) -> Result<Self> {
        let weights = given.weights.map_or(Ok(Vec::new()), QuantizedWeights::beyond_l2)?;
        let set = |weights: &QuantizedWeights| {
            Ok([stand_ins::stand_in(given.a, 1)?, weights.outlines()[1].clone(), stand_ins::stand_in(d, 2)?])
        };
        let sets = match given.weights {
            Some(_) => weights.iter().map(set).collect::<Result<_>>()?,
            None => stand_ins::sets([given.a, given.b, d])?,
        };
        let output = |(kind, value): (&Kind, Value<'_>)| match value {
            Value::Tensor(output) if is_written(*kind) => stand_ins::stand_in(output, 3).map(Some),
            _ => Ok(None),
        };
        let outputs = given.family.kinds.iter().zip(given.arguments).map(output).collect::<Result<_>>()?;
        let amax = given.options.amax.map(|amax| stand_ins::stand_in(amax, 3)).transpose()?;
        Ok(Self { given, stream, sets, weights, amax, outputs })
    }

    /// The caller's GEMM on one set's operands. It writes to none of the caller's tensors.
    fn gemm<'b>(&'b self, a: &'b Tensor, b: &'b Tensor) -> Gemm<'b> {
        let mut gemm = Gemm { a, b, bias_gradient: None, ..self.given }.on(self.stream);
        gemm.options.amax = self.amax.as_ref();
        for (argument, output) in gemm.arguments.iter_mut().zip(&self.outputs) {
            *argument = output.as_ref().map_or(*argument, Value::Tensor);
        }
        gemm
    }
}

impl Trial<GemmVariant> for GemmTrial<'_> {
    const MAX_CANDIDATES: usize = 12;
    const KEPT_FIRST: usize = 4;
    const MAX_PER_KERNEL: usize = 3;

    /// Compares the GEMM, without its options, with the `f64` reference. A family's custom epilogue cannot be removed,
    /// so in that case each result is compared with the first candidate's.
    fn check(&self, candidates: &[Candidate]) -> Result<Vec<Option<String>>> {
        let ([a, b, d], Gemm { accumulation, family, groups, gather, block_scales, tiled_scales, .. }) =
            (&self.sets[0], self.given);
        let bare = Gemm {
            accumulation,
            family,
            groups,
            gather,
            block_scales,
            tiled_scales,
            weights: self.weights.first(),
            ..Gemm::new(a, b)
        }
        .on(self.stream);
        let gemm = if family.is_plain { bare } else { self.gemm(a, b) };
        let check = GemmCheck::of(&bare)?.budget(CHECKED_MULTIPLY_ADDS).zero_mean();
        let grouped = groups.map(|_| GroupedCheck::of_gemm(&bare, d)).transpose()?;
        let grouped = grouped.map(|check| check.budget(CHECKED_MULTIPLY_ADDS).zero_mean());
        let mut first = None;
        let judge = |candidate: &Candidate| {
            self.stream.fill(d, 0xFF)?;
            forced(gemm, candidate).run_into(d)?;
            if family.is_plain {
                let report = grouped.as_ref().map_or_else(|| check.check(d), |grouped| grouped.check(d))?;
                return Ok((!report.passed).then(|| report.to_string()));
            }
            let values = reference::sample_of(d)?;
            let difference = rms_difference(&values, first.get_or_insert_with(|| values.clone()));
            let complaint = || format!("it differs from {} by {difference:.1e} RMS", candidates[0]);
            Ok((difference > MAX_RMS_DIFFERENCE).then(complaint))
        };
        candidates.iter().map(judge).collect()
    }

    fn set_count(&self) -> usize {
        self.sets.len()
    }

    fn capture(&self, candidate: &Candidate, launches: usize) -> Result<Graph> {
        let on = |a, b| forced(self.gemm(a, b), candidate);
        let [a, b, d] = &self.sets[0];
        let plan = on(a, b).plan(d)?;
        let sets = self.sets.iter().cycle();
        self.stream.capture(|| sets.take(launches).try_for_each(|[a, b, d]| on(a, b).launch(&plan, d)))
    }
}

fn forced<'a>(gemm: Gemm<'a>, candidate: &Candidate) -> Gemm<'a> {
    gemm.variant(candidate.variant.name).swap_operands(candidate.swapped).split(candidate.split)
}

/// The RMS difference relative to `expected`. It is infinite if an element is finite in only one of the two.
fn rms_difference(found: &[f64], expected: &[f64]) -> f64 {
    let (mut differences, mut squares) = (0.0, f64::MIN_POSITIVE);
    for (found, expected) in found.iter().zip(expected) {
        if found.is_finite() != expected.is_finite() {
            return f64::INFINITY;
        } else if found.is_finite() {
            differences += (found - expected).powi(2);
            squares += expected * expected;
        }
    }
    (differences / squares).sqrt()
}
