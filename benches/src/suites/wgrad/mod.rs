//! Times the weight gradients of convolutions beside cuDNN's.
//!
//! All precisions and layouts of one convolution, ours and the peer's, take their turns in one run.

mod peer;
mod plans;
mod problem;
mod random;
mod suite;
mod survey;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex};

use tilewright::{Result, Tensor, WgradPlan, WgradVariant, lock};

pub use self::plans::{CudnnPeer, PlanCounts};
pub use self::problem::WgradProblem;
pub use self::random::random_convolutions;
pub use self::suite::WgradCase;
use crate::bench::Bench;
use crate::harness::side::Side;
use crate::harness::timing;
use crate::peers::cudnn::Plan;

/// How we or the peer did on one case.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WgradTiming {
    /// The case.
    pub case: WgradCase,
    /// Our variant or the peer's plan, if there was one.
    pub name: Option<String>,
    /// The number of K-splits in our plan.
    pub split: Option<u32>,
    /// The median time of a launch, or why it has none.
    pub us: Result<f64, String>,
}

/// How all sides did on one convolution.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WgradResults {
    /// Our timings, in the order that the cases were given.
    pub ours: Vec<WgradTiming>,
    /// One for each case of this convolution that the peer was prepared for.
    pub peers: Vec<WgradTiming>,
}

/// Does `work` on every core, starting the items in order, and gives the results in that order.
fn in_parallel<T: Send, R: Send>(items: Vec<T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(items.len());
    let waiting = Mutex::new(items.into_iter().enumerate());
    let next = || lock(&waiting).next();
    let worker = || std::iter::from_fn(next).map(|(index, item)| (index, work(item))).collect::<Vec<_>>();
    let mut done: Vec<_> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(worker)).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("the work does not panic")).collect()
    });
    done.sort_by_key(|(index, _)| *index);
    done.into_iter().map(|(_, result)| result).collect()
}

/// A result of ours, or the peer's plans, that must pass a check before being timed.
enum Claim {
    Ours(Tensor, Arc<WgradPlan>),
    /// cuDNN's plans, the fastest first.
    Peer(Vec<Arc<Plan>>),
}

/// A case's side, on its way to being timed.
struct Entrant<'a> {
    problem: &'a WgradProblem,
    split: Option<u32>,
    side: Option<Side<'a>>,
}

impl Bench {
    /// Loads every variant that selection may pick for `cases`, on several threads.
    pub fn load_wgrad(&self, cases: &[WgradCase], portable: bool) {
        let device = self.stream.device();
        let portable = portable || !device.description().runs(tilewright::Arch::Sm90a);
        let suits = |it: &&WgradVariant| it.tile.is_portable() == portable && cases.iter().any(|case| case.suits(it));
        device.load(tilewright::wgrad_variants().iter().filter(suits).filter_map(|variant| variant.compiled));
    }

    /// Checks these cases of one convolution, and times the correct ones interleaved with the peer's best. A side that
    /// fails does not stop the others.
    pub fn wgrad(
        &self,
        cases: &[WgradCase],
        variant: Option<&str>,
        portable: bool,
        peer: Option<&CudnnPeer>,
    ) -> Result<WgradResults> {
        let is_rival = |rival: &WgradCase| cases.iter().any(|case| case.baseline() == rival.baseline());
        let rivals = peer.iter().flat_map(|peer| &peer.offers).map(|offer| offer.case).filter(is_rival);
        let all: Vec<WgradCase> = cases.iter().copied().chain(rivals).collect();
        let mut problems: Vec<WgradProblem> = Vec::new();
        for &case in &all {
            if problems.iter().all(|problem| problem.case != case) {
                problems.push(WgradProblem::new(self.stream.device(), case, portable)?);
            }
        }
        let (mut entrants, mut claims) = (Vec::new(), Vec::new());
        for (index, case) in all.iter().enumerate() {
            let problem = problems.iter().find(|problem| problem.case == *case).expect("each case has its data");
            let mut entrant = Entrant { problem, split: None, side: None };
            let claim = match peer.filter(|_| index >= cases.len()) {
                Some(peer) => peer.ranked(&self.stream, problem).map(Claim::Peer),
                None => self.run_ours(&mut entrant, variant).map_err(|error| error.to_string()),
            };
            claims.push((problem, claim));
            entrants.push(entrant);
        }
        let stream = &self.stream;
        let verdicts = in_parallel(claims, |(problem, claim)| match claim? {
            Claim::Peer(plans) => peer::first_right(stream, problem, &plans).map(Some),
            Claim::Ours(dw, plan) => match problem.check(&dw, Some(&plan)).map_err(|error| error.to_string())? {
                report if report.passed => Ok(None),
                report => Err(format!("check {report}")),
            },
        });
        let mut ours = self.time_right(entrants, verdicts)?;
        let peers = ours.split_off(cases.len());
        Ok(WgradResults { ours, peers })
    }

    fn run_ours(&self, entrant: &mut Entrant<'_>, variant: Option<&str>) -> Result<Claim> {
        let (problem, plan) = (entrant.problem, entrant.problem.plan(variant)?);
        entrant.split = Some(plan.split());
        Ok(Claim::Ours(problem.result(&self.stream, entrant.side.insert(problem.side(plan.clone())))?, plan))
    }

    /// Times the entrants whose verdict is `Ok`. A peer's verdict holds the plan that passed its check.
    fn time_right(
        &self,
        mut entrants: Vec<Entrant<'_>>,
        verdicts: Vec<Result<Option<Arc<Plan>>, String>>,
    ) -> Result<Vec<WgradTiming>> {
        for (entrant, verdict) in entrants.iter_mut().zip(&verdicts) {
            if let Ok(Some(plan)) = verdict {
                entrant.side = Some(peer::side(plan));
            }
        }
        let right = entrants.iter().zip(&verdicts).filter(|(_, verdict)| verdict.is_ok());
        let timed: Vec<_> = right.filter_map(|(it, _)| Some((it.side.as_ref()?, it.problem.sets()))).collect();
        let mut times = timing::interleave_apart(&self.stream, &timed, self.budget)?.into_iter();
        let timing = |(entrant, verdict): (&Entrant<'_>, Result<_, String>)| WgradTiming {
            case: entrant.problem.case,
            name: entrant.side.as_ref().map(|side| side.name().to_owned()),
            split: entrant.split,
            us: verdict.map(|_| times.next().expect("each right side has a time")),
        };
        Ok(entrants.iter().zip(verdicts).map(timing).collect())
    }
}
