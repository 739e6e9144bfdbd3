//! Builds cuDNN's plans for many cases at once, ahead of all timing.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tilewright::{Device, Error, Result};

use super::{WgradCase, in_parallel};
use crate::peers::cudnn::{Config, Cudnn, Plan, Wgrad};

/// The rank of a config that an earlier form offers too, and so runs much the same kernel.
const REPEAT_RANK: usize = 12;

/// What cuDNN can do for one case.
pub(super) struct Offer {
    pub case: WgradCase,
    pub plans: Vec<Arc<Plan>>,
    /// Why the other forms and configs gave no plan.
    refusals: Vec<String>,
}

impl Offer {
    fn refuse(&mut self, error: &Error) {
        let reason = match error {
            Error::Library { reason, .. } => reason.clone(),
            other => other.to_string(),
        };
        if !self.refusals.contains(&reason) {
            self.refusals.push(reason);
        }
    }

    pub fn why_none(&self) -> String {
        format!("it has no plan: {}", self.refusals[..self.refusals.len().min(3)].join("; "))
    }
}

/// cuDNN, started on a GPU, with the plans that have been built.
pub struct CudnnPeer {
    library: Arc<Cudnn>,
    pub(super) offers: Vec<Offer>,
}

/// What became of the configs that the heuristics offered.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct PlanCounts {
    /// The number that became plans.
    pub built: usize,
    /// The number that cuDNN refused to build.
    pub refused: usize,
    /// The number left uncompiled when the time ran out.
    pub skipped: usize,
}

impl CudnnPeer {
    /// The peer's name in reports when it runs in f16 and NHWC.
    pub const F16: &str = "cudnn-f16";
    /// The peer's name in reports when it runs in our fp8 type and layout.
    pub const FP8: &str = "cudnn-fp8";
    /// The time to spend on compiling a suite's plans, unless another is set.
    pub const DEFAULT_PATIENCE: Duration = Duration::from_secs(20);

    /// Looks for cuDNN 9 on the loader's path, and then under `CUDNN_PATH`, `CUDA_HOME`, `CUDA_PATH` and
    /// `/usr/local/cuda`.
    pub fn open(device: &Device) -> Result<Self> {
        Cudnn::open(device).map(|library| Self { library, offers: Vec::new() })
    }

    /// cuDNN's version, such as `9.19.0`.
    pub fn version(&self) -> &str {
        &self.library.version
    }

    /// The configs of every form. A compiling config that a similar form offered is kept only as a form's first.
    fn configs(&self, offer: &mut Offer) -> Result<Vec<Config>> {
        let WgradCase { x, convolution, precision, .. } = offer.case;
        let (dtype, accumulation) = (precision.dtype(), precision.accumulation());
        let wgrad = Wgrad { x, dy: offer.case.dy()?, convolution, dtype, accumulation };
        let (mut kept, mut seen) = (Vec::new(), HashSet::new());
        for form in wgrad.forms() {
            let configs = self.library.configs(&wgrad, form).inspect_err(|error| offer.refuse(error));
            for (index, mut config) in configs.into_iter().flatten().enumerate() {
                // cuDNN numbers the engines of a single operation and of a fusion separately.
                let is_new = seen.insert((form.scales == 0, config.name.clone())) || !config.compiles;
                config.rank = if is_new { config.rank } else { REPEAT_RANK };
                kept.extend((is_new || index == 0).then_some(config));
            }
        }
        Ok(kept)
    }

    /// Builds the plans of these cases. Those that need a compiler are built on every core, the best ranked of all cases
    /// first, and none is begun after `patience`.
    pub fn prepare(&mut self, cases: &[WgradCase], patience: Duration) -> PlanCounts {
        let mut waiting = Vec::new();
        for &case in cases {
            if self.offers.iter().all(|offer| offer.case != case) {
                let mut offer = Offer { case, plans: Vec::new(), refusals: Vec::new() };
                let configs = self.configs(&mut offer).inspect_err(|error| offer.refuse(error));
                waiting.extend(configs.into_iter().flatten().map(|config| (self.offers.len(), config)));
                self.offers.push(offer);
            }
        }
        waiting.sort_by_key(|(_, config)| config.rank);
        // Only the engines that compile are known to build safely on one handle at once, and the others are quick.
        let (slow, quick): (Vec<_>, Vec<_>) = waiting.into_iter().partition(|(_, config)| config.compiles);
        let mut outcomes: Vec<_> = quick.into_iter().map(|(offer, config)| (offer, Some(config.build()))).collect();
        let (start, mut counts) = (Instant::now(), PlanCounts::default());
        outcomes
            .extend(in_parallel(slow, |(offer, config)| (offer, (start.elapsed() < patience).then(|| config.build()))));
        for (offer, outcome) in outcomes {
            let offer = &mut self.offers[offer];
            match outcome {
                Some(Ok(plan)) => {
                    counts.built += 1;
                    offer.plans.push(plan);
                }
                Some(Err(error)) => {
                    counts.refused += 1;
                    offer.refuse(&error);
                }
                None => {
                    counts.skipped += 1;
                    let reason = "the time for compiling ran out".to_owned();
                    offer.refusals.retain(|other| *other != reason);
                    offer.refusals.insert(0, reason);
                }
            }
        }
        counts
    }
}
