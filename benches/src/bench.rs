//! Compares our kernels with the peers on one device.

use std::time::Duration;

use tilewright::reference::Report;
use tilewright::simulator_cost::SimulatedTiling;
use tilewright::{Device, Error, GemmVariant, Graph, Result, Stream};

use crate::harness::case::Case;
use crate::harness::problem::Problem;
use crate::harness::side::{Operands, Side};
use crate::harness::{problem, timing};
use crate::peers::cublaslt::Peer;
use crate::peers::torch::Torch;

/// The check and the time of one [`Side`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Measurement {
    /// The side's name.
    pub name: String,
    /// The report from checking the side's result.
    pub report: Report,
    /// The median time of a launch, if the check passed.
    pub us: Option<f64>,
}

impl Measurement {
    pub(crate) fn new(side: &Side, report: Report, us: Option<f64>) -> Self {
        Self { name: side.name().to_owned(), report, us }
    }
}

/// The time of one peer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rival {
    /// `torch`, `deepgemm`, `cublas-batched`, or `equal` for our own grouped GEMM on equal groups.
    pub name: &'static str,
    /// The median time of a launch on the device, or why it has none.
    pub us: Result<f64, String>,
    /// The median host time of a call, if it was measured.
    pub host_us: Option<f64>,
}

/// The results of all sides and the peer, from one run on one GPU.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Results {
    /// One measurement for each side, in the order that the sides were given.
    pub sides: Vec<Measurement>,
    /// The peer's median time, or why it has none.
    pub peer_us: Result<f64, String>,
}

/// Compares sides on one device.
pub struct Bench {
    pub(crate) stream: Stream,
    peer: Result<Peer>,
    pub(crate) budget: Duration,
}

impl Bench {
    /// The default GPU time to spend on a case.
    pub const DEFAULT_BUDGET: Duration = Duration::from_secs(1);

    /// Opens the peer, cuBLASLt, if it is installed.
    pub fn new(device: &Device) -> Self {
        Self { stream: device.stream(), peer: Peer::open(device), budget: Self::DEFAULT_BUDGET }
    }

    /// Sets the GPU time of a case: a fifth to choose the peer's algorithm, and the rest for all sides together. Each
    /// graph is replayed at least five times, however long that takes.
    #[must_use]
    pub fn budget(self, budget: Duration) -> Self {
        Self { budget, ..self }
    }

    /// Refuses `cases` if together they would keep the simulator busy for too long.
    pub fn admit(&self, cases: &[Case], portable: bool, all_variants: bool) -> Result<()> {
        let work = |case: &Case| {
            let suits = |it: &&GemmVariant| all_variants && it.tile.is_portable() == portable && case.suits(it);
            let others = tilewright::gemm_variants()
                .iter()
                .filter(suits)
                .map(|it| problem::launches(case, SimulatedTiling::of(it)));
            problem::work(case, portable) + others.sum()
        };
        self.stream.device().admit_work(cases.iter().map(work).sum())
    }

    /// Loads, on several threads, the kernels that the selector will pick for `cases`, and with `all_variants` every
    /// suitable one. The driver takes about a quarter of a second for each kernel that is new to the machine.
    pub fn load(&self, cases: &[Case], portable: bool, all_variants: bool) {
        let device = self.stream.device();
        let chosen = |case: &Case| case.candidates(device.description(), portable).map(|ranked| ranked[0].variant);
        let suits = |it: &&GemmVariant| it.tile.is_portable() == portable && cases.iter().any(|case| case.suits(it));
        let others = tilewright::gemm_variants().iter().filter(|it| all_variants && suits(it));
        self.load_variants(cases.iter().flat_map(chosen).chain(others));
    }

    /// Loads these variants, on several threads.
    pub fn load_variants(&self, variants: impl Iterator<Item = &'static GemmVariant>) {
        self.stream.device().load(variants.filter_map(|variant| variant.compiled));
    }

    /// The peer, or why there is none.
    pub fn peer(&self) -> Result<&Peer, &Error> {
        self.peer.as_ref()
    }

    /// cuBLASLt's fastest algorithm for this problem, or why it has none.
    pub fn peer_side(&self, problem: &Problem) -> Result<Result<Side<'static>, String>> {
        self.with_peer(|peer| peer.fastest(&self.stream, problem, self.budget / 5))
    }

    /// Runs `work` on the peer. The inner error says why cuBLASLt is missing or has refused, which does not end a run.
    pub(crate) fn with_peer<T>(&self, work: impl FnOnce(&Peer) -> Result<T>) -> Result<Result<T, String>> {
        match self.peer().map(work) {
            Ok(Ok(value)) => Ok(Ok(value)),
            Ok(Err(error @ Error::Library { .. })) => Ok(Err(error.to_string())),
            Ok(Err(error)) => Err(error),
            Err(missing) => Ok(Err(missing.to_string())),
        }
    }

    /// Runs a side once, and checks a sample of its result.
    pub fn check(&self, problem: &Problem, side: &Side) -> Result<Report> {
        problem.check(&self.stream, side)
    }

    /// Checks each side, and times the correct ones interleaved with the peer.
    pub fn compare(&self, problem: &Problem, sides: &[Side]) -> Result<Results> {
        let reports = sides.iter().map(|side| self.check(problem, side)).collect::<Result<Vec<_>>>()?;
        let peer = self.peer_side(problem)?;
        let right = sides.iter().zip(&reports).filter(|(_, report)| report.passed).map(|(side, _)| side);
        let timed: Vec<&Side> = peer.iter().chain(right).collect();
        let mut times = timing::interleave(&self.stream, problem, &timed, self.budget / 5 * 4)?.into_iter();
        let mut next = || times.next().expect("each timed side has a time");
        let peer_us = peer.map(|_| next());
        let measure = |(side, report): (&Side, Report)| {
            let us = report.passed.then(&mut next);
            Measurement::new(side, report, us)
        };
        Ok(Results { sides: sides.iter().zip(reports).map(measure).collect(), peer_us })
    }

    /// The median microseconds of a replay of each graph, and then of PyTorch's prepared workloads. PyTorch runs in its
    /// own process, so every turn ends with a synchronisation.
    pub(crate) fn beside_torch(
        &self,
        graphs: &[Graph],
        mut torch: Option<&mut Torch>,
        rounds: usize,
        warms: bool,
    ) -> Result<Vec<f64>> {
        let sides = graphs.len() + torch.as_ref().map_or(0, |torch| torch.workloads());
        timing::take_turns(sides, rounds, |side| match graphs.get(side) {
            Some(graph) => timing::turn(&self.stream, graph, warms),
            None => torch.as_mut().expect("the last sides are its").turn(side - graphs.len(), warms),
        })
    }

    /// A timer of one side alone, for a harness that keeps its own statistics. The closure takes a number of launches,
    /// and returns their time on the device.
    pub fn timer(&self, sets: &[Operands], side: &Side) -> Result<impl Fn(u64) -> Result<Duration> + use<>> {
        let (stream, laps) = (self.stream.clone(), timing::laps(&self.stream, sets, side)?);
        let (graph, captured) = (side.capture(&stream, sets, laps)?, (laps * sets.len()) as u64);
        Ok(move |launches: u64| {
            let replays = launches.div_ceil(captured).max(1);
            let start = stream.event()?;
            (0..replays).try_for_each(|_| graph.launch())?;
            Ok(stream.event()?.since(&start)?.mul_f64(launches as f64 / (replays * captured) as f64))
        })
    }
}
