//! Connects the weight gradient to the selector.

use super::candidates::{self, Choice};
use super::key;
use super::problem::Problem;
use crate::WgradVariant;
use crate::device::DeviceDescription;
use crate::error::Error;
use crate::select::cost::conv::Workload;
use crate::select::{Capabilities, ChoiceCache, Estimate, Requirements, Search};

impl Search for WgradVariant {
    type Problem = Problem;
    type Choice = Choice;
    type Workload = Workload;

    const OPERANDS: &str = "x and dy";

    fn capabilities(&self) -> Capabilities<'_> {
        let Self { name, inputs, accumulation, ref tile, compiled, .. } = *self;
        Capabilities { name, inputs, accumulation, groups: None, tile, compiled }
    }

    fn variant_of(choice: &Choice) -> &'static Self {
        choice.variant
    }

    fn cache() -> &'static ChoiceCache<Problem, Choice> {
        static CACHE: ChoiceCache<Problem, Choice> = ChoiceCache::new();
        &CACHE
    }

    fn requirements(problem: &Problem) -> Vec<Requirements> {
        vec![problem.requirements()]
    }

    fn feature(_: &Problem) -> &'static str {
        "wgrad"
    }

    fn spell(problem: &Problem) -> String {
        key::spell(problem)
    }

    fn rank(problem: &Problem, device: &DeviceDescription, variants: &'static [Self]) -> Vec<Estimate<Self>> {
        candidates::rank(problem, device, variants)
    }

    fn describe(estimate: &Estimate<Self>) -> String {
        estimate.workload.describe(estimate.choice.parts)
    }

    /// Reports the share of the MMA work that multiplies padding, or channels of different groups.
    fn padding(problem: &Problem, choice: &Choice, workload: &Workload) -> Option<String> {
        let product = |factors: &[u32]| factors.iter().copied().map(f64::from).product::<f64>();
        let shape = &problem.shape;
        let needed = shape.pixels() * product(&shape.filter) * product(&[shape.group()[0], shape.channels[1]]);
        let tiles = product(&[workload.tiles, workload.slots.next_multiple_of(4), 16, workload.tile.cols]);
        let wasted = 100.0 * (1.0 - needed / (tiles * product(&choice.extents) * f64::from(workload.boxes)));
        (wasted >= 0.05).then(|| format!("{wasted:.1}% of the work of its tiles and boxes is padding"))
    }

    fn outranked_by(&self, chosen: &Self) -> &'static str {
        match (candidates::tier(self), candidates::tier(chosen)) {
            ((true, _), (false, _)) => "is portable, where a variant with Hopper's own instructions runs",
            ((_, true), (_, false)) => "accumulates more exactly than was asked for",
            _ => "would need too many tiles, or too large a copy",
        }
    }

    fn too_large(Problem { shape, .. }: &Problem) -> Error {
        let what = format!("a weight gradient of x {:?} and dy {:?}", shape.sizes(0), shape.sizes(1));
        let limit = "2^30 elements of dW for each 32 filters, 2^31 boxes of pixels, and copies of 16 GiB".to_owned();
        Error::TooLarge { what, limit }
    }
}
