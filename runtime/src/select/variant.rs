//! What an operation tells the selector.

use std::fmt::Debug;
use std::hash::Hash;

use super::cache::ChoiceCache;
use super::eligibility::{Capabilities, Requirements};
use super::timings::Timed;
use crate::device::DeviceDescription;
use crate::error::Error;

/// The descriptor of a kernel that the selector can choose: a [`GemmVariant`](crate::GemmVariant) or a
/// [`WgradVariant`](crate::WgradVariant). No other type can implement it.
pub trait Variant: Search {
    /// The name of the kernel.
    fn name(&self) -> &'static str {
        self.capabilities().name
    }
}

impl<V: Search> Variant for V {}

/// A way to compute a problem, with its modelled time.
pub struct Estimate<V: Search> {
    pub choice: V::Choice,
    pub workload: V::Workload,
    pub us: f64,
}

/// The search for the ways to run an operation's variants. Each function is pure.
pub trait Search: Clone + Debug + Sized + 'static {
    /// All that selection knows of one call.
    type Problem: Copy + Eq + Hash;
    /// A variant, with the settings of its launch.
    type Choice: Timed + Debug + PartialEq;
    /// What the cost model knows of a choice.
    type Workload: Copy + Debug;

    /// What errors call the two inputs.
    const OPERANDS: &str;

    fn capabilities(&self) -> Capabilities<'_>;
    fn variant_of(choice: &Self::Choice) -> &'static Self;
    fn cache() -> &'static ChoiceCache<Self::Problem, Self::Choice>;

    /// The requirements of each form in which the problem may be computed. The caller's own form is first.
    fn requirements(problem: &Self::Problem) -> Vec<Requirements>;
    /// The cargo feature that holds the stock variants for the problem.
    fn feature(problem: &Self::Problem) -> &'static str;
    /// The problem as the file of timings spells it.
    fn spell(problem: &Self::Problem) -> String;

    /// The ways to compute the problem with `variants`. The model's choice is first, and the others follow by their time.
    fn rank(problem: &Self::Problem, device: &DeviceDescription, variants: &'static [Self]) -> Vec<Estimate<Self>>;

    /// The first of [`rank`](Self::rank), which an operation may find more quickly.
    fn best(problem: &Self::Problem, device: &DeviceDescription, variants: &'static [Self]) -> Option<Self::Choice> {
        Self::rank(problem, device, variants).first().map(|estimate| estimate.choice)
    }

    /// A breakdown of a candidate's modelled time, in words.
    fn describe(estimate: &Estimate<Self>) -> String;
    /// A note on the work that a candidate spends on padding, if there is any.
    fn padding(problem: &Self::Problem, choice: &Self::Choice, workload: &Self::Workload) -> Option<String>;
    /// Why an eligible variant is not ranked beside `chosen`, as a predicate whose subject is the variant.
    fn outranked_by(&self, chosen: &Self) -> &'static str;
    /// The error for a problem that has an eligible variant, but no way to run it.
    fn too_large(problem: &Self::Problem) -> Error;
}
