//! Times a linear layer. Every GEMM is checked against ours in bf16, and then all are interleaved on the same data.

use tilewright::recipe::{Pass, Recipe};
use tilewright::simulator_cost::{MmaKind, SimulatedTiling, SimulatorCost};
use tilewright::{Accumulation, DType, Error, Graph, Result, Stream};

use super::estimate::bf16_us;
use super::operands::Operands;
use super::quantized::QuantizedLinear;
use super::{LinearCase, LinearTimes, RecipeTimes, Untimed, excuse, peer};
use crate::bench::Bench;
use crate::harness::timing;
use crate::peers::cublaslt::Peer;

/// A replay lasts about this long, so that the few microseconds between two graphs do not count.
const REPLAY_US: f64 = 2000.0;
const MAX_LAUNCHES: usize = 256;
const MAX_SETS: usize = 32;
/// Experts with this many weights in all fill a GPU many times over, so the time scales linearly beyond them.
const SAMPLED_WEIGHTS: usize = 1 << 30;
/// Training pads each expert's rows to a multiple of this, which NVFP4's transform needs.
const EXPERT_PADDING: usize = 16;
/// The tolerance on relative RMS error. NVFP4 is off by about 0.2, and an unrelated result by at least 1.
const MAX_DISTANCE: f64 = 0.6;

/// A layer's data, in enough sets to defeat the L2.
struct Trial {
    sets: Vec<Operands>,
    laps: usize,
    /// A sample of our bf16 result in each pass.
    expected: Vec<Vec<f64>>,
}

impl Trial {
    fn new(stream: &Stream, case: LinearCase) -> Result<Self> {
        let description = stream.device().description();
        let (mut count, mut laps) = (1, 1);
        if !description.is_simulated {
            // In fp8 an element is a byte.
            let set_bytes: f64 = case.elements().iter().sum();
            count = ((2.0 * description.l2_bytes as f64 / set_bytes) as usize + 1).min(MAX_SETS);
            let lap_us = bf16_us(description, case, Pass::Fprop)? * count as f64;
            laps = ((REPLAY_US / lap_us).ceil() as usize).clamp(1, MAX_LAUNCHES / count);
        }
        let sets = (0..count as u64).map(|seed| Operands::new(stream, case, seed)).collect::<Result<Vec<_>>>()?;
        let expected =
            Pass::ALL.iter().map(|&pass| sets[0].sample(pass, || sets[0].multiply(pass))).collect::<Result<_>>()?;
        Ok(Self { sets, laps, expected })
    }

    fn graph<T>(&self, sets: &[T], work: impl Fn(&T) -> Result<()>) -> Result<Graph> {
        timing::repeated(&self.sets[0].stream, sets, self.laps, work)
    }

    /// Graphs of cuBLASLt's three GEMMs.
    fn peer_graphs(&self, peer: &Peer) -> Result<Vec<Graph>> {
        let passes = Pass::ALL.into_iter().zip(&self.expected);
        passes.map(|(pass, expected)| peer::fastest(peer, &self.sets, self.laps, pass, expected)).collect()
    }

    /// Graphs of the three GEMMs alone, and then of fprop and dgrad with their quantisation.
    fn recipe_graphs(&self, recipe: Recipe) -> Result<Result<Vec<Graph>, Untimed>> {
        let linears = self.sets.iter().map(|set| QuantizedLinear::new(set, recipe)).collect::<Result<Vec<_>>>()?;
        let (first, mut graphs) = (&self.sets[0], Vec::new());
        for (pass, expected) in Pass::ALL.into_iter().zip(&self.expected) {
            let distance = first.distance(pass, &first.sample(pass, || linears[0].multiply(pass))?, expected);
            if distance.is_nan() || distance > MAX_DISTANCE {
                let [m, n, k] = first.case.shape(pass);
                let reason = format!("its result for {m}x{n}x{k} differs from bf16's by {distance:.2} of its size");
                return Ok(Err(Untimed::Wrong(reason)));
            }
            graphs.push(self.graph(&linears, |linear| linear.multiply(pass))?);
        }
        for pass in [Pass::Fprop, Pass::Dgrad] {
            graphs.push(self.graph(&linears, |linear| linear.quantize(pass).and_then(|()| linear.multiply(pass)))?);
        }
        Ok(Ok(graphs))
    }
}

/// The part of a layer that is timed: enough of its experts, with their rows padded.
fn sampled(case: LinearCase) -> LinearCase {
    let enough = SAMPLED_WEIGHTS.div_ceil(case.inputs.saturating_mul(case.outputs)).max(2);
    let rows = if case.experts.is_some() { case.rows.next_multiple_of(EXPERT_PADDING) } else { case.rows };
    LinearCase { rows, experts: case.experts.map(|experts| experts.min(enough)), ..case }
}

/// The simulator's cost of timing a layer in bf16 and in `recipes` recipes.
fn work(case: LinearCase, recipes: usize) -> SimulatorCost {
    /// A recipe runs each GEMM once to check it, and five more in all to time them.
    const RECIPE_ROUNDS: f64 = 8.0 / 3.0;
    /// Each operand is quantised two or three times, into two copies, with a pass for the amax.
    const RECIPE_PASSES: f64 = 8.0;
    let multiplier = MmaKind::new(DType::BF16, Accumulation::Promoted, case.portable);
    let gemm = |[m, n, k]: [usize; 3]| {
        SimulatedTiling::typical(multiplier, DType::BF16, [m, n]).gemm([case.groups(), m, n, k])
    };
    let round: SimulatorCost = Pass::ALL.into_iter().map(|pass| gemm(case.shape(pass))).sum();
    let pass: SimulatorCost =
        case.elements().into_iter().map(|elements| SimulatorCost::elementwise(&[elements as usize])).sum();
    pass + round * 2.0 + (pass * RECIPE_PASSES + round * RECIPE_ROUNDS) * recipes as f64
}

impl Bench {
    /// Refuses layers that together would keep the simulator busy for too long.
    pub fn admit_linears(&self, cases: impl IntoIterator<Item = LinearCase>, recipes: &[Recipe]) -> Result<()> {
        self.stream.device().admit_work(cases.into_iter().map(|case| work(sampled(case), recipes.len())).sum())
    }

    /// Times a linear layer in bf16 and in each recipe. Recipes that do not fit in memory together take turns with bf16
    /// in several rounds.
    pub fn linear(&self, case: LinearCase, recipes: &[Recipe]) -> Result<LinearTimes> {
        self.admit_linears([case], recipes)?;
        let trial = Trial::new(&self.stream, sampled(case))?;
        let sampled_experts = trial.sets[0].case.experts.filter(|&experts| Some(experts) != case.experts);
        let scale = case.groups() as f64 / trial.sets[0].case.groups() as f64;

        let ours = Pass::ALL.iter().map(|&pass| trial.graph(&trial.sets, |set| set.multiply(pass)));
        let mut graphs = ours.collect::<Result<Vec<_>>>()?;
        let peer = self.with_peer(|peer| trial.peer_graphs(peer))?.map(|of_peer| graphs.extend(of_peer));
        let (baselines, mut baseline_us, mut times) = (graphs.len(), Vec::new(), Vec::new());
        while baseline_us.is_empty() || times.len() < recipes.len() {
            let mut round = Vec::new();
            for &recipe in &recipes[times.len()..] {
                match trial.recipe_graphs(recipe) {
                    Err(Error::OutOfMemory { .. }) if graphs.len() > baselines => break,
                    outcome => round.push(excuse(outcome)?.flatten().map(|of_recipe| {
                        let first = graphs.len();
                        graphs.extend(of_recipe);
                        first
                    })),
                }
            }
            let us = timing::medians(&self.stream, &graphs, trial.laps * trial.sets.len(), self.budget)?;
            let us: Vec<f64> = us.into_iter().map(|us| us * scale).collect();
            let recipe_times = |at: usize| RecipeTimes {
                prequantized_us: [us[at], us[at + 1], us[at + 2]],
                autocast_us: [us[at + 3], us[at + 4], us[at + 2]],
            };
            times.extend(round.into_iter().map(|first| first.map(recipe_times)));
            graphs.truncate(baselines);
            if baseline_us.is_empty() {
                baseline_us = us;
            }
        }
        let three = |at: usize| std::array::from_fn(|pass| baseline_us[at + pass]);
        Ok(LinearTimes { bf16_us: three(0), peer_us: peer.map(|()| three(3)), recipes: times, sampled_experts })
    }
}
