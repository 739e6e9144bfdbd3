//! Times grouped GEMMs beside PyTorch's, DeepGEMM's, cuBLASLt's batched GEMM, and our own on equal groups.
//!
//! PyTorch runs in its own process, so every side's turn ends with a synchronisation. A short graph is first replayed
//! untimed, which hides the launch latency of the timed replay.

mod problem;
mod suite;

use std::time::Instant;

use tilewright::reference::Report;
use tilewright::{Accumulation, Error, Order, Result, Tensor};

pub use self::problem::GroupedProblem;
pub use self::suite::{GroupForm, GroupedCase};
use crate::bench::{Bench, Measurement, Rival};
use crate::harness::side::{Operands, Side};
use crate::harness::timing::{self, turn};
use crate::peers::cublaslt::is_the_same_product;
use crate::peers::torch::Torch;

/// A graph this long needs no untimed replay, as its launch latency is negligible.
const LONG_GRAPH_SECONDS: f64 = 5e-3;
const MIN_ROUNDS: usize = 4;
const HOST_CALLS: [usize; 2] = [3, 21];

/// How all sides did on a grouped case.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GroupedResults {
    /// One measurement for each side, in the order that the sides were given.
    pub sides: Vec<Measurement>,
    /// What an unplanned call costs the host.
    pub host_us: f64,
    /// The peers that suit the case.
    pub rivals: Vec<Rival>,
}

/// Views the A, B and D of a forward case with equal groups as a batched GEMM's.
fn as_batch(set: &Operands) -> Result<[Tensor; 3]> {
    let groups = set.b.shape()[0];
    let batch = |matrix: &Tensor| matrix.reshape([groups, matrix.shape()[0] / groups, matrix.shape()[1]]);
    Ok([batch(&set.a)?, set.b.t(), batch(&set.d)?])
}

/// Asks PyTorch or DeepGEMM to generate similar data, check its result, and capture a graph of `laps` passes through the
/// sets. The answer has the host microseconds of one call.
fn request(peer: &str, problem: &GroupedProblem, laps: usize, calls: usize) -> serde_json::Value {
    let (case, sets) = (problem.case, problem.sets.len());
    serde_json::json!({
        "do": "prepare", "peer": peer, "pass": case.pass.name(), "dtype": case.precision.name(), "sizes": case.sizes(),
        "n": case.shape[2], "k": case.shape[3], "capacity": case.capacity(), "sets": sets, "laps": laps, "calls": calls,
    })
}

impl Bench {
    /// cuBLASLt's fastest batched GEMM for a forward case with equal groups.
    pub fn batched_side(&self, problem: &GroupedProblem) -> Result<Side<'static>> {
        let refuse = |reason: String| Error::library("cuBLASLt", reason);
        let (library, stream) = (&self.peer().map_err(|missing| refuse(missing.to_string()))?.0, &self.stream);
        let (layouts, first) = ((Order::RowMajor, Order::ColMajor), as_batch(&problem.sets[0])?);
        let algorithms = library.algorithms(first.each_ref(), layouts, None, Accumulation::Promoted)?;
        let sides = algorithms.into_iter().map(|algorithm| {
            Side::new("cublas-batched", move |stream, set| algorithm.launch(stream, as_batch(set)?.each_ref()))
        });
        let side = timing::quickest(stream, &problem.sets, sides)?
            .ok_or_else(|| refuse("it has no algorithm for this batch".to_owned()))?;
        let report = problem.checker(stream)?(&side)?;
        if is_the_same_product(&report) { Ok(side) } else { Err(refuse(format!("its result is wrong: {report}"))) }
    }

    /// The median host microseconds of an unplanned call, over `calls` calls.
    pub fn grouped_host_us(&self, problem: &GroupedProblem, calls: usize) -> Result<f64> {
        let (set, mut times) = (&problem.sets[0], Vec::new());
        for _ in 0..calls {
            let start = Instant::now();
            problem.gemm(set, &self.stream).run_into(&set.d)?;
            times.push(start.elapsed().as_secs_f64() * 1e6);
        }
        self.stream.synchronize()?;
        Ok(timing::median(&mut times))
    }

    /// Checks each side, and times the correct ones interleaved with the peers. `sides` must not be empty.
    pub fn grouped(
        &self,
        problem: &GroupedProblem,
        sides: &[Side],
        mut torch: Option<&mut Torch>,
    ) -> Result<GroupedResults> {
        let (stream, case, sets) = (&self.stream, problem.case, &problem.sets[..]);
        let reports = sides.iter().map(problem.checker(stream)?).collect::<Result<Vec<_>>>()?;
        let lap_seconds = turn(stream, &sides[0].capture(stream, sets, 1)?, false)?;
        let laps = ((timing::REPLAY_SECONDS / lap_seconds).ceil() as usize).clamp(1, 256);
        let (launches, warms) = ((laps * sets.len()) as f64, lap_seconds < LONG_GRAPH_SECONDS);
        let calls = (launches as usize * 4).clamp(HOST_CALLS[0], HOST_CALLS[1]);
        let host_us = self.grouped_host_us(problem, calls)?;

        let mut graphs = sides.iter().map(|side| side.capture(stream, sets, laps)).collect::<Result<Vec<_>>>()?;
        let mut rivals = Vec::new();
        let mut enter = |name, outcome: Result<Option<f64>>| {
            let host_us = outcome.as_ref().ok().copied().flatten();
            rivals.push(Rival { name, us: outcome.map(|_| 0.0).map_err(|error| error.to_string()), host_us });
        };
        if case.form == GroupForm::Skewed {
            let equal = problem.unskewed()?;
            graphs.push(equal.side(None)?.capture(stream, sets, laps)?);
            enter("equal", Ok(None));
        } else if case.has_batched_form() && self.peer().is_ok() {
            let graph = self.batched_side(problem).and_then(|side| side.capture(stream, sets, laps));
            enter("cublas-batched", graph.map(|graph| graphs.push(graph)).map(|()| None));
        }
        let mut count = graphs.len();
        for (index, name) in case.python_peers().enumerate() {
            let Some(torch) = torch.as_mut() else { break };
            let prepare = if index == 0 { Torch::prepare } else { Torch::prepare_another };
            let host_us = prepare(torch, request(name, problem, laps, calls), "host_us");
            count += usize::from(host_us.is_ok());
            enter(name, host_us.map(Some));
        }
        let torch = torch.filter(|_| count > graphs.len());
        let round_seconds = lap_seconds * (laps * count) as f64 * if warms { 2.0 } else { 1.0 };
        let rounds = ((self.budget.as_secs_f64() / round_seconds) as usize).max(MIN_ROUNDS);
        let mut times = self.beside_torch(&graphs, torch, rounds, warms)?.into_iter().map(|us| us / launches);
        let mut next = || times.next().expect("each side has a time");
        let measure = |(side, report): (&Side, Report)| {
            let us = Some(next()).filter(|_| report.passed);
            Measurement::new(side, report, us)
        };
        let sides = sides.iter().zip(reports).map(measure).collect();
        rivals.iter_mut().filter_map(|rival| rival.us.as_mut().ok()).for_each(|us| *us = next());
        Ok(GroupedResults { sides, host_us, rivals })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::harness::case::Precision;
    use tilewright::Device;
    use tilewright::recipe::Pass;

    #[test]
    fn a_right_side_is_timed_beside_equal_groups_and_a_wrong_one_is_not() -> Result<()> {
        let device = Device::best()?;
        for (pass, precision) in
            [(Pass::Fprop, Precision::E4m3), (Pass::Dgrad, Precision::Bf16), (Pass::Wgrad, Precision::Bf16)]
        {
            let case = GroupedCase { form: GroupForm::Skewed, ..GroupedCase::new([4, 8, 16, 32], pass, precision) };
            let problem = GroupedProblem::new(&device, case, false)?;
            let sides = [problem.side(None)?, Side::new("lazy", |_, _| Ok(()))];
            let results = Bench::new(&device).budget(Duration::ZERO).grouped(&problem, &sides, None)?;
            assert!(results.sides[0].us.is_some() && results.sides[1].us.is_none(), "{results:?}");
            assert!(matches!(results.rivals[..], [Rival { name: "equal", us: Ok(us), .. }] if us > 0.0));
        }
        Ok(())
    }

    #[test]
    fn a_masked_case_is_checked_and_timed() -> Result<()> {
        let device = Device::best()?;
        for precision in [Precision::Bf16, Precision::E4m3] {
            let case =
                GroupedCase { form: GroupForm::Masked, ..GroupedCase::new([2, 8, 16, 32], Pass::Fprop, precision) };
            let problem = GroupedProblem::new(&device, case, false)?;
            let sides = [problem.side(None)?, Side::new("lazy", |_, _| Ok(()))];
            let results = Bench::new(&device).budget(Duration::ZERO).grouped(&problem, &sides, None)?;
            assert!(results.sides[0].us.is_some() && results.sides[1].us.is_none(), "{results:?}");
        }
        Ok(())
    }
}
