//! Connects the GEMM to the selector.

use super::candidates::{self, Choice, Problem};
use super::{key, shortlist};
use crate::device::DeviceDescription;
use crate::error::Error;
use crate::select::cost::Workload;
use crate::select::{Capabilities, ChoiceCache, Estimate, Requirements, Search};
use crate::{Accumulation, GemmVariant, GroupAxis};

/// A workload, and the number of clusters that the device runs at once.
type Placed = (Workload<'static>, u32);

impl Search for GemmVariant {
    type Problem = Problem;
    type Choice = Choice;
    type Workload = Placed;

    const OPERANDS: &str = "A and B";

    #[inline]
    fn capabilities(&self) -> Capabilities<'_> {
        let Self { name, inputs, accumulation, groups, ref tile, compiled, .. } = *self;
        Capabilities { name, inputs, accumulation, groups, tile, compiled }
    }

    fn variant_of(choice: &Choice) -> &'static Self {
        choice.variant
    }

    fn cache() -> &'static ChoiceCache<Problem, Choice> {
        static CACHE: ChoiceCache<Problem, Choice> = ChoiceCache::new();
        &CACHE
    }

    fn requirements(problem: &Problem) -> Vec<Requirements> {
        problem.forms().map(|(_, form)| form.requirements()).collect()
    }

    fn feature(problem: &Problem) -> &'static str {
        match problem {
            Problem { blocks: Some(_), .. } => "scaled",
            Problem { weights: Some(_), .. } => "weights",
            Problem { groups: Some(_), .. } => "grouped",
            _ => "dense",
        }
    }

    fn spell(problem: &Problem) -> String {
        key::spell(problem)
    }

    fn rank(problem: &Problem, device: &DeviceDescription, variants: &'static [Self]) -> Vec<Estimate<Self>> {
        let mut ranked = candidates::estimates(problem, device, variants);
        // The sort is stable, so the first of equals wins, as in `shortlist::select`.
        ranked.sort_by(|a, b| a.us.total_cmp(&b.us));
        ranked
    }

    fn best(problem: &Problem, device: &DeviceDescription, variants: &'static [Self]) -> Option<Choice> {
        shortlist::select(problem, device, variants)
    }

    fn describe(Estimate { choice, workload: (workload, resident), .. }: &Estimate<Self>) -> String {
        workload.describe(*resident, choice.split)
    }

    fn padding(problem: &Problem, choice: &Choice, _: &Placed) -> Option<String> {
        let (tile, [m, n, _]) = (choice.variant.tile, problem.shape);
        let mut steps = [tile.rows * tile.cluster[0], tile.cols * tile.cluster[1]].map(|step| step as usize);
        if problem.groups == Some(GroupAxis::M) {
            steps[0] = tile.grouped_rows() as usize;
        }
        if choice.transposed {
            steps.reverse();
        }
        let [rows, cols] = [m.next_multiple_of(steps[0]), n.next_multiple_of(steps[1])];
        let wasted = 100.0 * (1.0 - (m as f64 * n as f64) / (rows as f64 * cols as f64));
        let what = if problem.groups.is_some() { "a typical group" } else { "a D" };
        (wasted > 0.0).then(|| {
            format!("the tiles cover {rows}x{cols} for {what} of {m}x{n}: {wasted:.1}% of their work is padding")
        })
    }

    fn outranked_by(&self, chosen: &Self) -> &'static str {
        if candidates::tier(self).0 != candidates::tier(chosen).0 {
            "multiplies exactly, without tensor cores, where tf32 will do"
        } else if candidates::tier(self) != candidates::tier(chosen) {
            "is portable, where a variant with the card's own instructions runs"
        } else if (chosen.accumulation, self.accumulation) == (Accumulation::Fast, Accumulation::Promoted) {
            "promotes its accumulators, where fast accumulation will do"
        } else {
            "needs a copy of an operand that other variants read in place"
        }
    }

    fn too_large(Problem { shape: [m, n, k], .. }: &Problem) -> Error {
        Error::TooLarge { what: format!("a GEMM of {m}x{n}x{k}"), limit: "2^30 tiles".to_owned() }
    }
}
