//! Times the cookbook's tensor-core kernels, each beside its nearest peer.

mod attention;
mod conv;
mod epilogues;
mod gemms;

use serde_json::Value;
use tilewright::{DType, Result, Stream};

pub use self::attention::LocalCase;
pub use self::conv::ForwardConv;
pub use self::epilogues::{FusedCase, Fusion};
pub use self::gemms::GatherCase;
use crate::bench::{Bench, Rival};
use crate::harness::timing;
use crate::peers::torch::Torch;

/// The launches in one side's turn. Each takes at least a few hundred microseconds.
const LAPS: usize = 4;
const MIN_ROUNDS: usize = 5;
const MAX_ROUNDS: usize = 200;

/// One case of the `cookbook` suite.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum CookbookCase {
    /// A GEMM with a strip epilogue, beside the plain GEMM.
    Fused(FusedCase),
    /// `GatheredExperts`, beside the plain grouped GEMM.
    Gather(GatherCase),
    /// `lora` of this M, N and K and this rank, beside the plain GEMM without the adapter.
    Lora([usize; 3], usize),
    /// `Int8Scaled` of this M, N and K, beside `torch._int_mm`.
    Int8([usize; 3]),
    /// `conv`, beside cuDNN through PyTorch.
    Conv(ForwardConv),
    /// `LocalAttention`, beside compiled FlexAttention.
    Attention(LocalCase),
}

/// A case and its peer, timed in turn.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CookbookResults {
    /// The variant or the tile that ran.
    pub variant: &'static str,
    /// The median time of a launch, if its result was right.
    pub us: Option<f64>,
    /// The peer, if it takes part.
    pub rival: Option<Rival>,
}

type Launch = Box<dyn Fn() -> Result<()>>;

/// A case that has run once, and been checked on a sample.
struct Prepared {
    variant: &'static str,
    is_right: bool,
    launch: Launch,
    peer: Peer,
}

enum Peer {
    /// Our own kernel that does without the feature.
    Plain(Launch),
    /// A request for `benches/torch_peer.py`.
    Torch(Value),
}

fn spelled([m, n, k]: [usize; 3]) -> String {
    format!("{m}x{n}x{k}")
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Whether 16-bit results are within a rounding of the exact ones, plus `slack` times the largest of those.
fn is_close(found: &[f64], exact: &[f64], slack: f64) -> bool {
    let reach = slack * exact.iter().fold(0.0, |most: f64, value| most.max(value.abs()));
    found.len() == exact.len()
        && found.iter().zip(exact).all(|(found, exact)| (found - exact).abs() <= exact.abs() / 256.0 + reach)
}

impl CookbookCase {
    /// The name in reports of our own kernel without the feature.
    pub const PLAIN: &str = "plain";

    /// Every case.
    pub fn suite() -> Vec<Self> {
        let fused = FusedCase::suite().into_iter().map(Self::Fused);
        let gemms = gemms::SHAPES.map(|shape| Self::Lora(shape, 64)).into_iter().chain(gemms::SHAPES.map(Self::Int8));
        let others = ForwardConv::SUITE.map(Self::Conv).into_iter().chain(LocalCase::suite().map(Self::Attention));
        fused.chain(GatherCase::suite().map(Self::Gather)).chain(gemms).chain(others).collect()
    }

    /// Such as `swiglu-4096x28672x4096`.
    pub fn name(&self) -> String {
        match *self {
            Self::Fused(case) => case.name(),
            Self::Gather(case) => case.name(),
            Self::Lora(shape, rank) => format!("lora-{}-r{rank}", spelled(shape)),
            Self::Int8(shape) => format!("int8-{}", spelled(shape)),
            Self::Conv(case) => case.name(),
            Self::Attention(case) => case.name(),
        }
    }

    /// The type of the inputs.
    pub fn dtype(&self) -> DType {
        match self {
            Self::Int8(_) => DType::I8,
            Self::Attention(_) => DType::F16,
            _ => DType::BF16,
        }
    }

    /// The useful multiplications and additions.
    pub fn flops(&self) -> f64 {
        let [m, n, k] = match *self {
            Self::Fused(FusedCase { shape, .. }) | Self::Int8(shape) => shape,
            Self::Gather(GatherCase { groups, shape: [m, n, k], .. }) => [groups * m, n, k],
            Self::Lora([m, n, k], rank) => [m, n, k + rank],
            Self::Conv(case) => case.gemm_shape(),
            Self::Attention(case) => return case.flops(),
        };
        2.0 * m as f64 * n as f64 * k as f64
    }

    fn prepare(&self, stream: &Stream, portable: bool) -> Result<Prepared> {
        match *self {
            Self::Fused(_) => unreachable!("it is timed on the GEMM harness"),
            Self::Gather(case) => case.prepare(stream, portable),
            Self::Lora(shape, rank) => gemms::prepare_lora(stream, shape, rank, portable),
            Self::Int8(shape) => gemms::prepare_int8(stream, shape, portable),
            Self::Conv(case) => case.prepare(stream, portable),
            Self::Attention(case) => case.prepare(stream, portable),
        }
    }
}

impl Bench {
    /// Checks a case on a sample, and times it beside its peer.
    pub fn cookbook(
        &self,
        case: CookbookCase,
        portable: bool,
        mut torch: Option<&mut Torch>,
    ) -> Result<CookbookResults> {
        if let CookbookCase::Fused(case) = case {
            let (variant, us) = self.fused_epilogue(case, portable)?;
            let rival = us.map(|[_, plain]| Rival { name: CookbookCase::PLAIN, us: Ok(plain), host_us: None });
            return Ok(CookbookResults { variant, us: us.map(|[fused, _]| fused), rival });
        }
        let (stream, Prepared { variant, is_right, launch, peer }) =
            (&self.stream, case.prepare(&self.stream, portable)?);
        let repeated = |launch: &Launch| timing::repeated(stream, &[()], LAPS, |()| launch());
        let mut graphs = vec![repeated(&launch)?];
        let peer = match &peer {
            Peer::Plain(plain) => {
                plain()?;
                graphs.push(repeated(plain)?);
                torch = None;
                Some((CookbookCase::PLAIN, Ok(LAPS as f64)))
            }
            Peer::Torch(request) => torch.as_mut().map(|torch| {
                (Torch::NAME, torch.prepare(request.clone(), "launches").map_err(|error| error.to_string()))
            }),
        };
        let turn_seconds = timing::turn(stream, &graphs[0], false)?;
        let rounds = ((self.budget.as_secs_f64() / (4.0 * turn_seconds)) as usize).clamp(MIN_ROUNDS, MAX_ROUNDS);
        let turns_us = self.beside_torch(&graphs, torch.filter(|_| matches!(peer, Some((_, Ok(_))))), rounds, true)?;
        let rival =
            peer.map(|(name, launches)| Rival { name, us: launches.map(|count| turns_us[1] / count), host_us: None });
        Ok(CookbookResults { variant, us: is_right.then_some(turns_us[0] / LAPS as f64), rival })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tilewright::Device;

    use super::*;

    #[test]
    fn each_kind_of_case_is_right_and_timed() -> Result<()> {
        let bench = Bench::new(&Device::best()?).budget(Duration::ZERO);
        let fused = [Fusion::SwiGlu, Fusion::LogSumExp, Fusion::Fp8Output]
            .map(|fusion| FusedCase { fusion, shape: [20, 272, 64] });
        for case in fused.map(CookbookCase::Fused) {
            assert!(bench.cookbook(case, false, None)?.us.is_some(), "{case:?}");
        }
        let gathers = [false, true].map(|is_wgrad| GatherCase { groups: 2, shape: [20, 64, 64], is_wgrad });
        let others = [
            CookbookCase::Lora([20, 32, 64], 8),
            CookbookCase::Int8([20, 32, 64]),
            CookbookCase::Conv(ForwardConv { x: [1, 5, 5, 8], filters: 8, stride: 2 }),
            CookbookCase::Attention(LocalCase { shape: [1, 40, 2, 64], window: 9, has_backward: true }),
        ];
        for case in gathers.map(CookbookCase::Gather).into_iter().chain(others) {
            assert!(case.prepare(&bench.stream, false)?.is_right, "{case:?}");
        }
        Ok(())
    }
}
