//! Why a product is computed as it is.

use std::{fmt, ptr};

use super::select::{self, Choice, Problem};
use super::{Gemm, family, plan, shortlist, tune};
use crate::cost::{Rates, Workload};
use crate::{Accumulation, DeviceDescription, GemmVariant, GroupAxis, Result, Tensor, cost};

/// The ways to compute a product on one device, and the variants that offer none. Its wording may change in any release.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Explanation {
    /// The choice, and then the others: those with a measured time by that, and the rest by the model's. Never empty.
    pub candidates: Vec<Candidate>,
    /// The family's other variants.
    pub excluded: Vec<Excluded>,
    /// Whether remembered timings made the choice, and not the model.
    pub is_tuned: bool,
    /// What the choice copies or pads, and any trouble with remembered timings.
    pub notes: Vec<String>,
}

/// One way to compute a product.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Candidate {
    /// The kernel.
    pub variant: &'static GemmVariant,
    /// Whether it computes Dᵀ = Bᵀ Aᵀ.
    pub swapped: bool,
    /// The parts along K into which it cuts the tiles of its last wave, or 1.
    pub split: u32,
    /// Its time by the cost model, copies included.
    pub modelled_us: f64,
    /// Its time as [`Gemm::tune`] measured it, if the kernel is still the same.
    pub measured_us: Option<f64>,
    /// Where its time goes: its waves, what bounds it, and its copies.
    pub reason: String,
    pub(super) workload: Workload<'static>,
    pub(super) resident: u32,
}

/// A variant that is not a candidate.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Excluded {
    /// The kernel.
    pub variant: &'static GemmVariant,
    /// What rules it out.
    pub reason: String,
}

impl Candidate {
    /// Its kernel's time, without any copies, if the cost model had these rates. For the fitter.
    #[doc(hidden)]
    pub fn kernel_us_at(&self, rates: &Rates) -> f64 {
        self.workload.us_at(rates, self.resident, self.split)
    }

    pub(super) fn choice(&self) -> Choice<'static> {
        Choice { variant: self.variant, transposed: self.swapped, split: self.split }
    }
}

/// The variant's name, with the swap and the split if there are any.
impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.variant.name, if self.swapped { ", swapped" } else { "" })?;
        if self.split > 1 { write!(f, ", split {}", self.split) } else { Ok(()) }
    }
}

impl Gemm<'_> {
    /// Ranks the ways to compute the product into `d`, with reasons. It loads and runs nothing.
    pub fn explain<D>(&self, d: &Tensor<D>) -> Result<Explanation> {
        self.explain_for(d, self.a.device().description())
    }

    /// The same for a device that need not be present. The tensors may be placeholders.
    ///
    /// ```
    /// use tilewright::{DType, DeviceDescription, Gemm, Tensor};
    ///
    /// let matrix = |shape: [usize; 2]| Tensor::placeholder(DType::BF16, shape);
    /// let (x, weight, y) = (matrix([16, 4096])?, matrix([14336, 4096])?, matrix([16, 14336])?);
    /// let explanation = Gemm::new(&x, &weight.t()).explain_for(&y, &DeviceDescription::h200())?;
    /// let chosen = &explanation.candidates[0];
    /// println!("{chosen}: {:.1} us, {}", chosen.modelled_us, chosen.reason);
    /// # Ok::<(), tilewright::Error>(())
    /// ```
    pub fn explain_for<D>(&self, d: &Tensor<D>, device: &DeviceDescription) -> Result<Explanation> {
        let d = d.as_any();
        self.check(d)?;
        let (problem, variants) = (self.problem(d), self.family.candidates(self.variant)?);
        let (mut candidates, mut spread) = (Vec::new(), Vec::new());
        select::weigh(&problem, device, variants, |us, choice, workload| {
            let Choice { variant, transposed: swapped, split } = choice;
            let resident = cost::resident_clusters(device, variant.tile);
            let (mut reason, is_spread) = (workload.describe(resident, split), workload.is_spread(resident, split));
            spread.extend(is_spread.then_some(choice));
            reason.extend(self.detours(d, choice, is_spread).into_iter().map(|(brief, _)| format!("; {brief}")));
            let modelled_us = us;
            candidates.push(Candidate {
                variant,
                swapped,
                split,
                modelled_us,
                measured_us: None,
                reason,
                workload: *workload,
                resident,
            });
        });
        if candidates.is_empty() {
            return Err(self.family.refusal(variants, &problem, device));
        }
        candidates.sort_by(|a, b| a.modelled_us.total_cmp(&b.modelled_us));
        let modelled = shortlist::select(&problem, device, variants);
        candidates.sort_by_key(|candidate| Some(candidate.choice()) != modelled);

        let (mut remarks, mut winner) = (Vec::new(), None);
        if let Some(store) = self.a.device().choices().store(device) {
            let timings = store.timings(&tune::key(device, self.family.name, &problem));
            for candidate in &mut candidates {
                candidate.measured_us = timings.of(candidate.choice());
            }
            winner = timings.winner(&candidates.iter().map(Candidate::choice).collect::<Vec<_>>());
            remarks.extend(timings.stale(candidates.iter().filter(|it| it.measured_us.is_some()).count()));
            remarks.extend(store.trouble());
        }
        if winner.is_some() {
            let measured = |candidate: &Candidate| candidate.measured_us.unwrap_or(f64::INFINITY);
            candidates.sort_by(|a, b| measured(a).total_cmp(&measured(b)));
            candidates.sort_by_key(|candidate| Some(candidate.choice()) != winner);
        }

        let chosen = candidates[0].choice();
        let detours = self.detours(d, chosen, spread.contains(&chosen)).into_iter().map(|(_, note)| note);
        let notes = detours.chain(padding(&problem, chosen)).chain(remarks).collect();
        let is_out = |variant: &&GemmVariant| !candidates.iter().any(|candidate| ptr::eq(candidate.variant, *variant));
        let exclude = |variant| Excluded { variant, reason: self.exclusion(&problem, device, variant, chosen.variant) };
        let excluded = self.family.variants.iter().filter(is_out).map(exclude).collect();
        Ok(Explanation { candidates, excluded, is_tuned: winner.is_some(), notes })
    }

    /// Each matrix that `choice` cannot reach by TMA where it lies: in brief, and with the cause.
    fn detours(&self, d: &Tensor, choice: Choice<'_>, is_spread: bool) -> Vec<(String, String)> {
        let [of_a, of_b, of_d] = plan::orders(choice.variant, choice.transposed);
        let copies = [of_a, of_b].into_iter().enumerate().filter_map(|(operand, order)| {
            let name = self.names[operand];
            Some((format!("copies {name}"), self.repack(operand, order)?.describe(name)))
        });
        let name = self.names[2];
        let store = plan::strided_store(d, choice, is_spread).map(|cause| {
            (
                format!("stores {name} without TMA"),
                format!("{name} is stored by a slower path, as {}", cause.describe(of_d)),
            )
        });
        copies.chain(store).collect()
    }

    /// Why selection passed over `variant` for `chosen`.
    fn exclusion(
        &self,
        problem: &Problem,
        device: &DeviceDescription,
        variant: &GemmVariant,
        chosen: &GemmVariant,
    ) -> String {
        let ((a, b), (major, minor)) = (variant.inputs, device.compute_capability);
        let Some(compiled) = variant.compiled else { return "not compiled for the device".to_owned() };
        if self.variant.is_some() {
            "another variant was asked for".to_owned()
        } else if variant.groups != problem.groups {
            family::describe_groups(variant.groups).to_owned()
        } else if !select::takes_blocks(variant, problem.blocks.map(|[_, b]| b)) {
            variant.tile.scales.map_or("takes no block scales", |_| "takes other block scales").to_owned()
        } else if variant.tile.weights != problem.weights
            || ((a, b) != problem.inputs && ((b, a) != problem.inputs || problem.swap == Some(false)))
        {
            format!("takes {}", family::describe_inputs((a, b), variant.tile.weights))
        } else if variant.accumulation == Accumulation::Fast && problem.accumulation != Accumulation::Fast {
            "sums with fast accumulation, which was not asked for".to_owned()
        } else if variant.accumulation == Accumulation::Tf32 && problem.accumulation != Accumulation::Tf32 {
            "rounds f32 to tf32, which was not asked for".to_owned()
        } else if problem.portable && !variant.tile.is_portable() {
            "not portable, which was asked for".to_owned()
        } else if problem.fuses && !variant.tile.has_room_to_fuse() {
            "has no registers left for a bias or any other option".to_owned()
        } else if !device.runs(compiled.arch) {
            format!("compiled for {}, which compute capability {major}.{minor} does not run", compiled.arch)
        } else if compiled.shared_bytes > device.shared_bytes_per_block {
            format!("needs more shared memory than a block's {} bytes", device.shared_bytes_per_block)
        } else if select::tier(variant).0 != select::tier(chosen).0 {
            "multiplies exactly, without tensor cores, where tf32 will do".to_owned()
        } else if select::tier(variant) != select::tier(chosen) {
            "portable, where a variant with Hopper's own instructions runs".to_owned()
        } else if (chosen.accumulation, variant.accumulation) == (Accumulation::Fast, Accumulation::Promoted) {
            "promotes its sums, where fast ones will do".to_owned()
        } else {
            "needs a copy of an operand that other variants read in place".to_owned()
        }
    }
}

/// What the tiles cover beyond D. That takes time and no memory.
fn padding(problem: &Problem, choice: Choice<'_>) -> Option<String> {
    let (tile, [m, n, _]) = (choice.variant.tile, problem.shape);
    let mut steps = [tile.rows * tile.cluster[0], tile.cols * tile.cluster[1]].map(|step| step as usize);
    if problem.groups == Some(GroupAxis::M) {
        steps[0] = tile.rows as usize;
    }
    if choice.transposed {
        steps.reverse();
    }
    let [rows, cols] = [m.next_multiple_of(steps[0]), n.next_multiple_of(steps[1])];
    let wasted = 100.0 * (1.0 - (m as f64 * n as f64) / (rows as f64 * cols as f64));
    let what = if problem.groups.is_some() { "a typical group" } else { "a D" };
    (wasted > 0.0)
        .then(|| format!("the tiles cover {rows}x{cols} for {what} of {m}x{n}: {wasted:.1}% of their work is padding"))
}
