//! Times block-scaled fp8 GEMMs beside DeepGEMM's and cuBLASLt's.

mod problem;
mod suite;

use tilewright::recipe::Pass;
use tilewright::reference::Report;
use tilewright::{Accumulation, Error, Order, Result};

pub use self::problem::BlockProblem;
pub use self::suite::{BlockCase, Form};
use crate::bench::{Bench, Measurement, Rival};
use crate::harness::side::Side;
use crate::harness::timing::{self, turn};
use crate::peers::cublaslt::{Peer, is_the_same_product};
use crate::peers::torch::Torch;

const MIN_ROUNDS: usize = 5;

impl Bench {
    /// The fastest of cuBLASLt's algorithms for a dense case.
    fn block_peer(&self, peer: &Peer, problem: &BlockProblem) -> Result<Side<'static>> {
        let (first, is_wgrad) = (&problem.sets[0], problem.case.pass == Pass::Wgrad);
        let ([a, b], scales) = (problem.posed([&first.a, &first.b]), problem.posed(problem.scales.each_ref()));
        let layouts = (Order::RowMajor, Order::ColMajor);
        let algorithms = peer.0.algorithms([&a, &b, &first.d], layouts, Some(&scales), Accumulation::Promoted)?;
        let sides = algorithms.into_iter().map(|algorithm| {
            let algorithm = algorithm.with_beta(f32::from(is_wgrad));
            Side::new(Peer::NAME, move |stream, set| algorithm.launch(stream, [&set.a, &set.b, &set.d]))
        });
        let side = timing::quickest(&self.stream, &problem.sets, sides)?;
        let side = side.ok_or_else(|| Error::library("cuBLASLt", "it has no algorithm for these block scales"))?;
        let report = problem.checker(&self.stream)?(&side)?;
        let wrong = || Error::library("cuBLASLt", format!("its result is wrong: {report}"));
        is_the_same_product(&report).then_some(side).ok_or_else(wrong)
    }

    /// Checks each side, and times the correct ones interleaved with the peers. `sides` must not be empty.
    pub fn block(
        &self,
        problem: &BlockProblem,
        sides: &[Side],
        mut torch: Option<&mut Torch>,
    ) -> Result<(Vec<Measurement>, Vec<Rival>)> {
        let (stream, case, sets) = (&self.stream, problem.case, &problem.sets[..]);
        let reports = sides.iter().map(problem.checker(stream)?).collect::<Result<Vec<_>>>()?;
        let lap_seconds = turn(stream, &sides[0].capture(stream, sets, 1)?, true)?;
        let laps = ((timing::REPLAY_SECONDS / lap_seconds).ceil() as usize).clamp(1, 256);
        let mut graphs = sides.iter().map(|side| side.capture(stream, sets, laps)).collect::<Result<Vec<_>>>()?;

        let mut peers = Vec::new();
        if case.form == Form::Dense && self.peer().is_ok() {
            let graph = self.with_peer(|peer| self.block_peer(peer, problem)?.capture(stream, sets, laps))?;
            peers.push((Peer::NAME, graph.map(|graph| graphs.push(graph))));
        }
        let request = serde_json::json!({
            "do": "prepare-block", "form": format!("{:?}", case.form), "pass": case.pass.name(), "sizes": case.sizes(),
            "shape": case.shape, "capacity": case.capacity(), "sets": sets.len(), "laps": laps,
        });
        let prepared =
            torch.as_mut().map(|torch| torch.prepare(request, "launches").map_err(|error| error.to_string()));
        let torch = torch.filter(|_| matches!(prepared, Some(Ok(_))));
        peers.extend(prepared.map(|outcome| (Torch::DEEPGEMM, outcome.map(drop))));

        let round_seconds = 2.0 * lap_seconds * (laps * (graphs.len() + usize::from(torch.is_some()))) as f64;
        let rounds = ((self.budget.as_secs_f64() / round_seconds) as usize).max(MIN_ROUNDS);
        let mut times = self.beside_torch(&graphs, torch, rounds, true)?.into_iter();
        let mut next = || times.next().expect("each side has a time") / (laps * sets.len()) as f64;
        let measure = |(side, report): (&Side, Report)| {
            let us = Some(next()).filter(|_| report.passed);
            Measurement::new(side, report, us)
        };
        let sides = sides.iter().zip(reports).map(measure).collect();
        let rival =
            |(name, outcome): (_, Result<(), String>)| Rival { name, us: outcome.map(|()| next()), host_us: None };
        Ok((sides, peers.into_iter().map(rival).collect()))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tilewright::Device;

    use super::*;

    #[test]
    fn in_every_form_a_right_side_is_timed_and_a_wrong_one_is_not() -> Result<()> {
        let device = Device::best()?;
        let mut cases = BlockCase::suite();
        cases.dedup_by_key(|case| (case.form, case.pass));
        for case in cases {
            let case = BlockCase { shape: [case.shape[0].min(2), 16, 32, 128], ..case };
            let problem = BlockProblem::new(&device, case, false)?;
            let sides = [problem.side(None)?, Side::new("lazy", |_, _| Ok(()))];
            let (sides, _) = Bench::new(&device).budget(Duration::ZERO).block(&problem, &sides, None)?;
            assert!(sides[0].us.is_some() && sides[1].us.is_none(), "{}: {sides:?}", case.name());
        }
        Ok(())
    }
}
