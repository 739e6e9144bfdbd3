//! Times GEMMs with Q4_0 weights, beside cuBLASLt in bf16 and PyTorch's int4 kernel.

use serde_json::json;
use tilewright::reference::GemmCheck;
use tilewright::timing::REPLAY_SECONDS;
use tilewright::{DType, Gemm, GemmPlan, GemmVariant, QuantizedWeights, Result, Tensor, WeightFormat};

use crate::bench::{Bench, Measurement, Rival};
use crate::harness::case::{Case, Precision};
use crate::harness::problem::{CHECKED_MULTIPLY_ADDS, Problem};
use crate::harness::timing;
use crate::peers::cublaslt::Peer;
use crate::peers::torch::Torch;

const MIN_ROUNDS: usize = 5;
/// Another candidate is timed if it is modelled within this factor of the best, and is among its variant's best splits.
const REACH: f64 = 1.35;
const MAX_SPLITS: usize = 2;

/// One case of the Q4_0 suite.
#[derive(Clone, Copy, Debug)]
pub struct Q4Case {
    /// M, N and K.
    pub shape: [usize; 3],
}

/// How all sides did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Q4Results {
    /// Our measurements: the named or selected variant first, and then any other candidates.
    pub sides: Vec<Measurement>,
    /// cuBLASLt, and PyTorch if it takes part.
    pub rivals: Vec<Rival>,
}

impl Q4Case {
    /// From one token to 2048, on the MLPs of models of 8 and 70 billion weights.
    pub fn suite() -> Vec<Self> {
        let of = |[n, k]: [usize; 2]| [1, 4, 16, 64, 512, 2048].map(|m| Self { shape: [m, n, k] });
        [[14336, 4096], [4096, 14336], [28672, 8192]].into_iter().flat_map(of).collect()
    }

    /// The same GEMM in bf16.
    pub fn plain(&self) -> Case {
        Case::new(self.shape, Precision::Bf16)
    }

    /// Whether a variant is a dense GEMM of bf16 with Q4_0 weights.
    pub fn suits(variant: &GemmVariant) -> bool {
        variant.groups.is_none() && variant.inputs.0 == DType::BF16 && variant.tile.weights == Some(WeightFormat::Q4_0)
    }
}

struct Set {
    x: Tensor,
    weights: QuantizedWeights,
    y: Tensor,
}

impl Bench {
    /// Checks `variant` or the selector's choice, and with `all_variants` the other likely candidates. The correct ones
    /// are timed, interleaved with the peers.
    ///
    /// The weights are the peer's, quantised. There are enough copies of them to exceed twice the L2.
    pub fn q4(
        &self,
        case: Q4Case,
        (variant, all_variants): (Option<&GemmVariant>, bool),
        portable: bool,
        mut torch: Option<&mut Torch>,
    ) -> Result<Q4Results> {
        let (stream, device, [m, n, k]) = (&self.stream, self.stream.device(), case.shape);
        let plain = Problem::new(device, case.plain())?;
        let weights = QuantizedWeights::quantize(&plain.sets()[0].b.t(), WeightFormat::Q4_0)?;
        let set = |weights| {
            Ok(Set { x: device.random(DType::BF16, [m, k], 1)?, weights, y: device.empty(DType::BF16, [m, n])? })
        };
        let sets = weights.beyond_l2()?.into_iter().map(set).collect::<Result<Vec<_>>>()?;

        let (mut sides, mut graphs, mut launches) = (Vec::new(), Vec::new(), Vec::new());
        let mut choices = vec![(variant, None)];
        if all_variants {
            let any = Gemm::quantized(&sets[0].x, &sets[0].weights).portable(portable);
            let ranked = any.explain(&sets[0].y)?.candidates;
            for candidate in ranked.iter().filter(|it| it.modelled_us <= REACH * ranked[0].modelled_us) {
                let is_same =
                    |(other, _): &&(Option<&GemmVariant>, _)| other.is_some_and(|it| it.name == candidate.variant.name);
                if choices.iter().filter(is_same).count() < MAX_SPLITS {
                    choices.push((Some(candidate.variant), Some(candidate.split)));
                }
            }
        }
        for (variant, split) in choices {
            let gemm = |at: usize| {
                let gemm = Gemm::quantized(&sets[at].x, &sets[at].weights).portable(portable);
                let gemm = split.map_or(gemm, |parts| gemm.split(parts));
                variant.map_or(gemm, |variant| gemm.variant(variant.name)).on(stream)
            };
            let plan: GemmPlan = gemm(0).plan(&sets[0].y)?;
            stream.fill(&sets[0].y, 0xFF)?;
            gemm(0).launch(&plan, &sets[0].y)?;
            let report = GemmCheck::of(&gemm(0))?.budget(CHECKED_MULTIPLY_ADDS).zero_mean().check(&sets[0].y)?;
            if report.passed {
                let capture = |count: usize| {
                    stream.capture(|| {
                        (0..count).try_for_each(|at| gemm(at % sets.len()).launch(&plan, &sets[at % sets.len()].y))
                    })
                };
                let lap_seconds = timing::turn(stream, &capture(sets.len())?, true)?;
                launches.push(sets.len() * (REPLAY_SECONDS / lap_seconds).clamp(1.0, 256.0) as usize);
                graphs.push(capture(launches[graphs.len()])?);
            }
            let split = if plan.split() > 1 { format!(", split {}", plan.split()) } else { String::new() };
            sides.push(Measurement { name: format!("{}{split}", plan.variant().name), report, us: None });
        }

        let cublas = self.peer_side(&plain)?;
        if let Ok(side) = &cublas {
            let laps = timing::laps(stream, plain.sets(), side)?;
            graphs.push(side.capture(stream, plain.sets(), laps)?);
            launches.push(laps * plain.sets().len());
        }
        let request = json!({ "do": "prepare-q4", "shape": case.shape, "sets": sets.len(), "seconds": REPLAY_SECONDS });
        let of_torch =
            torch.as_mut().map(|torch| torch.prepare(request, "launches").map_err(|error| error.to_string()));
        launches.extend(of_torch.iter().flatten().map(|&count| count as usize));

        let rounds = ((self.budget.as_secs_f64() / (2.0 * REPLAY_SECONDS * launches.len() as f64)) as usize)
            .clamp(MIN_ROUNDS, 1000);
        let turns_us = self.beside_torch(&graphs, torch.filter(|_| matches!(of_torch, Some(Ok(_)))), rounds, true)?;
        let mut times = turns_us.into_iter().zip(launches).map(|(us, count)| us / count as f64);
        let mut next = || times.next().expect("each timed side has a time");
        sides.iter_mut().for_each(|side| side.us = side.report.passed.then(&mut next));
        let mut rivals = vec![Rival { name: Peer::NAME, us: cublas.map(|_| next()), host_us: None }];
        rivals.extend(of_torch.map(|count| Rival { name: Torch::NAME, us: count.map(|_| next()), host_us: None }));
        Ok(Q4Results { sides, rivals })
    }
}
