//! Runs candidates on random stand-ins for the caller's matrices.

use tilewright_dsl::parameter::Kind;

use super::super::{Candidate, Gemm};
use crate::kernel::{Value, is_written};
use crate::reference::{self, GemmCheck, GroupedCheck};
use crate::{Graph, QuantizedWeights, Result, Stream, Tensor, tuning};

/// About 128 rows by 128 columns of a large product.
const CHECKED_MULTIPLY_ADDS: u64 = 1 << 26;
/// Two right results differ by their roundings, which in an 8-bit output is a few percent.
const MOST_RMS_DIFFERENCE: f64 = 0.05;

pub(super) struct Trial<'a> {
    given: Gemm<'a>,
    stream: &'a Stream,
    /// A, B and D, often enough to exceed twice the L2.
    sets: Vec<[Tensor; 3]>,
    /// Quantised weights are used as they are, in a copy for each set. B is then their outline.
    weights: Vec<QuantizedWeights>,
    amax: Option<Tensor>,
    /// For each argument of a family's epilogue that is written.
    outputs: Vec<Option<Tensor>>,
}

impl<'a> Trial<'a> {
    pub fn new(given: Gemm<'a>, d: &Tensor, stream: &'a Stream) -> Result<Self> {
        let weights = given.weights.map_or(Ok(Vec::new()), QuantizedWeights::beyond_l2)?;
        let set = |weights: &QuantizedWeights| {
            Ok([tuning::stand_in(given.a, 1)?, weights.outlines()[1].clone(), tuning::stand_in(d, 2)?])
        };
        let sets = match given.weights {
            Some(_) => weights.iter().map(set).collect::<Result<_>>()?,
            None => tuning::sets([given.a, given.b, d])?,
        };
        let output = |(kind, value): (&Kind, Value<'_>)| match value {
            Value::Tensor(output) if is_written(*kind) => tuning::stand_in(output, 3).map(Some),
            _ => Ok(None),
        };
        let outputs = given.family.kinds.iter().zip(given.arguments).map(output).collect::<Result<_>>()?;
        let amax = given.options.amax.map(|amax| tuning::stand_in(amax, 3)).transpose()?;
        Ok(Self { given, stream, sets, weights, amax, outputs })
    }

    /// The caller's product on the operands of a set. It writes to none of the caller's tensors.
    fn gemm<'b>(&'b self, a: &'b Tensor, b: &'b Tensor) -> Gemm<'b> {
        let mut gemm = Gemm { a, b, bias_gradient: None, ..self.given }.on(self.stream);
        gemm.options.amax = self.amax.as_ref();
        for (argument, output) in gemm.arguments.iter_mut().zip(&self.outputs) {
            *argument = output.as_ref().map_or(*argument, Value::Tensor);
        }
        gemm
    }

    /// What is wrong with each candidate's result, if anything is.
    ///
    /// The bare product is held to the `f64` reference. A family's epilogue cannot be taken off, so there each result
    /// is held to the first candidate's.
    pub fn check(&self, candidates: &[Candidate]) -> Result<Vec<Option<String>>> {
        let ([a, b, d], Gemm { accumulation, family, groups, block_scales, .. }) = (&self.sets[0], self.given);
        let bare =
            Gemm { accumulation, family, groups, block_scales, weights: self.weights.first(), ..Gemm::new(a, b) }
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
            Ok((difference > MOST_RMS_DIFFERENCE).then(complaint))
        };
        candidates.iter().map(judge).collect()
    }

    /// `least` launches, rounded up so that each set has the same number.
    pub fn launches(&self, least: usize) -> usize {
        least.next_multiple_of(self.sets.len())
    }

    /// A graph of the whole operation, on the sets in turn.
    pub fn capture(&self, candidate: &Candidate, launches: usize) -> Result<Graph> {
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

/// Relative to `expected`. A value that is finite in only one of them makes it infinite.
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
