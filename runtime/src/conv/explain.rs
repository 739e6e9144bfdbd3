//! Why a weight gradient is computed as it is.

use std::{fmt, ptr};

use super::problem::Problem;
use super::search::{self, Weighed};
use super::{ConvWgrad, NAMES, tune};
use crate::{DeviceDescription, Result, Tensor, WgradVariant};

/// The best ways to compute a weight gradient on one device, and the variants that offer none. Its wording may change in
/// any release.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WgradExplanation {
    /// The choice, and then the others: those with a measured time by that, and the rest by the model's. Never empty.
    pub candidates: Vec<WgradCandidate>,
    /// The family's other variants.
    pub excluded: Vec<WgradExcluded>,
    /// Whether remembered timings made the choice, and not the model.
    pub is_tuned: bool,
    /// What the choice copies or pads, and any trouble with remembered timings.
    pub notes: Vec<String>,
}

/// One way to compute a weight gradient.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WgradCandidate {
    /// The kernel.
    pub variant: &'static WgradVariant,
    /// The taps and channels of x that a tile has, and the images, rows and columns of dy that a stage has.
    pub cut: String,
    /// The parts into which it cuts the sum over the pixels.
    pub split: u32,
    /// Its time by the cost model, copies included.
    pub modelled_us: f64,
    /// Its time as [`ConvWgrad::tune`] measured it, if the kernel is still the same.
    pub measured_us: Option<f64>,
    /// Where its time goes.
    pub reason: String,
    pub(super) weighed: Weighed,
}

/// A variant that is not a candidate.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WgradExcluded {
    /// The kernel.
    pub variant: &'static WgradVariant,
    /// What rules it out.
    pub reason: String,
}

impl WgradCandidate {
    fn new(problem: &Problem, weighed: Weighed) -> Self {
        let Weighed { choice, workload, us: modelled_us } = weighed;
        let mut reason = workload.describe(choice.parts);
        let copied = NAMES.iter().zip(choice.packs(problem)).filter(|(_, pack)| pack.is_some());
        reason.extend(copied.map(|(name, _)| format!("; copies {name}")));
        let (variant, cut, split) = (choice.variant, choice.to_string(), choice.parts);
        Self { variant, cut, split, modelled_us, measured_us: None, reason, weighed }
    }

    /// All that the cost model knows of it, for fitting that.
    #[doc(hidden)]
    pub fn workload(&self) -> String {
        format!("{:?}", self.weighed.workload)
    }
}

/// The variant's name and its cut, with the split if there is one.
impl fmt::Display for WgradCandidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", self.variant.name, self.cut)?;
        if self.split > 1 { write!(f, ", split {}", self.split) } else { Ok(()) }
    }
}

impl ConvWgrad<'_> {
    /// Ranks the ways to compute the gradient into `dw`, with reasons. It loads and runs nothing.
    pub fn explain<D>(&self, dw: &Tensor<D>) -> Result<WgradExplanation> {
        self.explain_for(dw, self.x.device().description())
    }

    /// The same for a device that need not be present. The tensors may be placeholders.
    pub fn explain_for<D>(&self, dw: &Tensor<D>, device: &DeviceDescription) -> Result<WgradExplanation> {
        self.check(dw.as_any())?;
        let (problem, variants) = (self.problem(dw.dtype()), self.family.candidates(self.variant)?);
        let ranked = search::rank(&problem, device, variants).into_iter();
        let mut candidates: Vec<_> = ranked.map(|weighed| WgradCandidate::new(&problem, weighed)).collect();
        if candidates.is_empty() {
            return Err(self.family.refusal(variants, &problem, device));
        }
        let (mut remarks, mut winner) = (Vec::new(), None);
        if let Some(store) = self.x.device().choices().store(device) {
            let timings = store.timings(&tune::key(device, self.family.name, &problem));
            candidates.iter_mut().for_each(|it| it.measured_us = timings.of(it.weighed.choice));
            winner = timings.winner(&candidates.iter().map(|it| it.weighed.choice).collect::<Vec<_>>());
            remarks.extend(timings.stale(candidates.iter().filter(|it| it.measured_us.is_some()).count()));
            remarks.extend(store.trouble());
        }
        if winner.is_some() {
            let measured = |candidate: &WgradCandidate| candidate.measured_us.unwrap_or(f64::INFINITY);
            candidates.sort_by(|a, b| measured(a).total_cmp(&measured(b)));
            candidates.sort_by_key(|candidate| Some(candidate.weighed.choice) != winner);
        }
        let chosen = candidates[0].weighed;
        let copies =
            NAMES.iter().zip(chosen.choice.packs(&problem)).filter_map(|(name, pack)| Some(pack?.describe(name)));
        let notes = copies.chain(padding(&problem, &chosen)).chain(remarks).collect();
        let is_out = |variant: &&WgradVariant| !candidates.iter().any(|candidate| ptr::eq(candidate.variant, *variant));
        let exclude = |variant| WgradExcluded {
            variant,
            reason: self.exclusion(&problem, device, variant, chosen.choice.variant),
        };
        let excluded = self.family.variants.iter().filter(is_out).map(exclude).collect();
        Ok(WgradExplanation { candidates, excluded, is_tuned: winner.is_some(), notes })
    }

    /// Why the search passed over `variant` for `chosen`.
    fn exclusion(
        &self,
        problem: &Problem,
        device: &DeviceDescription,
        variant: &WgradVariant,
        chosen: &WgradVariant,
    ) -> String {
        if self.variant.is_some() {
            return "another variant was asked for".to_owned();
        }
        let otherwise = match (search::tier(variant), search::tier(chosen)) {
            ((true, _), (false, _)) => "portable, where a variant with Hopper's own instructions runs",
            ((_, true), (_, false)) => "sums more exactly than was asked for",
            _ => "would need too many tiles, or too large a copy",
        };
        search::obstacle(problem, device, variant).unwrap_or_else(|| otherwise.to_owned())
    }
}

/// The share of the multiplications that are on zeros, or pair channels of different groups.
fn padding(problem: &Problem, Weighed { choice, workload, .. }: &Weighed) -> Option<String> {
    let product = |factors: &[u32]| factors.iter().copied().map(f64::from).product::<f64>();
    let shape = &problem.shape;
    let needed = shape.pixels() * product(&shape.filter) * product(&[shape.group()[0], shape.channels[1]]);
    let tiles = product(&[workload.tiles, workload.slots.next_multiple_of(4), 16, workload.tile.cols]);
    let wasted = 100.0 * (1.0 - needed / (tiles * product(&choice.extents) * f64::from(workload.boxes)));
    (wasted >= 0.05).then(|| format!("{wasted:.1}% of the work of its tiles and boxes is padding"))
}
