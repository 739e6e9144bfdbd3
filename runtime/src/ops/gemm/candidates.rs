//! Lists the candidates for a GEMM, as a pure function of the problem and a description of the device.
//!
//! Each candidate gets a modelled time: that of its tiles, plus the copies that it needs first.

use crate::device::DeviceDescription;
use crate::select::cost::{self, Store, Workload};
use crate::select::{Estimate, Requirements, Search};
use crate::{Accumulation, Arch, DType, GemmVariant, GroupAxis, Order, ScaleBlock, Side, TileSpec, WeightFormat};

/// The layouts in which TMA can access a matrix without a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reach {
    pub row_major: bool,
    pub col_major: bool,
}

impl Reach {
    fn has(self, order: Order) -> bool {
        if order == Order::RowMajor { self.row_major } else { self.col_major }
    }

    fn transposed(self) -> Self {
        Self { row_major: self.col_major, col_major: self.row_major }
    }
}

/// Everything that the selector knows about a GEMM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Problem {
    /// M, N and K.
    pub shape: [usize; 3],
    /// The number of distinct matrices in A, B and D: 1 for an operand that is unbatched, or broadcast over the batch.
    pub planes: [usize; 3],
    /// Whether the GEMM has fused epilogue options, which only some tiles have room for.
    pub fuses: bool,
    pub inputs: (DType, DType),
    pub output: DType,
    pub accumulation: Accumulation,
    /// The layouts in which TMA can access A, B and D.
    pub reach: [Reach; 3],
    /// Whether the kernel must compute Dᵀ = Bᵀ Aᵀ, or `None` if the selector may choose.
    pub swap: Option<bool>,
    /// The caller's limit on the number of K-splits.
    pub split: Option<u32>,
    /// Whether only `sm_80` variants will do.
    pub portable: bool,
    /// Whether the caller has named the variant.
    pub is_chosen: bool,
    /// The grouped axis. If set, `shape` is that of a typical group, and `planes` counts the groups.
    pub groups: Option<GroupAxis>,
    /// Whether the family has no custom epilogue.
    pub is_plain: bool,
    /// The shape of the block that one scale covers, in A and in B.
    pub blocks: Option<[ScaleBlock; 2]>,
    /// The format of B, if B is quantised. B's entry in `inputs` is then A's type.
    pub weights: Option<WeightFormat>,
    /// The operand whose rows are read through an index tensor.
    pub gather: Option<Side>,
}

/// The fraction that a separate block scale for each column of B adds to a GEMM's time.
const LINE_SCALES: f64 = 0.2;

impl Problem {
    pub fn allows_reduction_kernel(&self) -> bool {
        // The kernel sums in `f32`, which would round the partial sums of integers.
        let is_bare = self.is_plain && !self.fuses && self.inputs.0.is_float();
        is_bare && self.groups.is_none() && self.planes[2] == 1 && self.blocks.is_none()
    }

    /// The same problem with its operands swapped: Dᵀ = Bᵀ Aᵀ.
    fn transposed(&self) -> Self {
        let ([m, n, k], (a, b), [reach_a, reach_b, reach_d]) = (self.shape, self.inputs, self.reach);
        let planes = [self.planes[1], self.planes[0], self.planes[2]];
        Self {
            shape: [n, m, k],
            planes,
            inputs: (b, a),
            blocks: self.blocks.map(|[a, b]| [b, a]),
            reach: [reach_b, reach_a, reach_d].map(Reach::transposed),
            ..*self
        }
    }

    /// Keeps the variants of the lowest [`tier`] that copy the fewest operands, as a copy costs more than a better tile
    /// gains. Among them it prefers fast fp8 accumulation.
    fn worth_weighing(&self, variants: impl Iterator<Item = &'static GemmVariant>) -> Vec<&'static GemmVariant> {
        let (mut best, mut kept) = (None, Vec::with_capacity(32));
        for variant in variants {
            let copies =
                u8::from(!self.reach[0].has(variant.layouts.0)) + u8::from(!self.reach[1].has(variant.layouts.1));
            let rank = (tier(variant), copies, variant.accumulation != Accumulation::Fast && self.weights.is_none());
            if best.is_none_or(|best| rank < best) {
                best = Some(rank);
                kept.clear();
            }
            kept.extend((best == Some(rank)).then_some(variant));
        }
        kept
    }

    /// The path by which a tile stores its output.
    fn store(&self, tile: TileSpec) -> Store {
        if tile.uses_mma_sync() || (self.fuses && !tile.fuses_in_registers()) {
            Store::Staged
        } else if self.reach[2].row_major {
            Store::Tma
        } else if self.reach[2].col_major
            && self.groups != Some(GroupAxis::M)
            && cost::stores_transposed(tile, self.output)
        {
            Store::Transposed
        } else {
            Store::Staged
        }
    }

    #[inline]
    pub(super) fn requirements(&self) -> Requirements {
        let Self { inputs, accumulation, groups, weights, gather, fuses, portable, is_chosen, .. } = *self;
        Requirements {
            inputs,
            accumulation,
            groups,
            weights,
            blocks: self.blocks.map(|[_, b]| b),
            gather,
            fuses,
            portable,
            is_chosen,
        }
    }

    /// The allowed forms of the problem, unswapped and swapped, each with whether it is the swapped one.
    pub fn forms(&self) -> impl Iterator<Item = (bool, Self)> {
        let allowed = [false, true].into_iter().filter(|transposed| self.swap != Some(!transposed));
        allowed.map(|transposed| (transposed, if transposed { self.transposed() } else { *self }))
    }
}

/// Only the variants of the lowest tier are weighed: tensor cores come before plain arithmetic, and then the card's own
/// instructions before portable ones.
pub(super) fn tier(variant: &GemmVariant) -> (bool, bool) {
    (variant.inputs.0 == DType::F32 && variant.accumulation != Accumulation::Tf32, variant.tile.is_portable())
}

/// A GEMM candidate: a variant, whether the operands are swapped, and the number of K-splits.
#[derive(Clone, Copy, Debug)]
pub struct Choice {
    pub variant: &'static GemmVariant,
    pub transposed: bool,
    pub split: u32,
}

impl PartialEq for Choice {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.variant, other.variant) && (self.transposed, self.split) == (other.transposed, other.split)
    }
}

/// A variant and operand order that are worth modelling, before the number of K-splits is chosen.
pub(super) struct Contender {
    variant: &'static GemmVariant,
    transposed: bool,
    /// The time of the operand copies that precede the kernel, and of any per-column block scales.
    extra_us: f64,
    resident: u32,
    workload: Workload<'static>,
}

impl Contender {
    pub fn choice(&self, split: u32) -> Choice {
        Choice { variant: self.variant, transposed: self.transposed, split }
    }

    pub fn us(&self, split: u32) -> f64 {
        self.extra_us + self.workload.us(self.resident, split)
    }

    /// Calls `visit` with each number of K-splits, and a lower bound on [`Self::us`] for it.
    pub fn bound_splits(&self, mut visit: impl FnMut(u32, f64)) {
        // Shrunk slightly, as a bound that equals the time could otherwise round to above it.
        self.workload.bound_splits(self.resident, |split, us| visit(split, (self.extra_us + us) * (1.0 - 1e-12)));
    }
}

/// Every candidate among `variants`, with its modelled time.
pub(super) fn estimates(
    problem: &Problem,
    device: &DeviceDescription,
    variants: &'static [GemmVariant],
) -> Vec<Estimate<GemmVariant>> {
    let mut estimates = Vec::new();
    for contender @ Contender { extra_us, resident, workload, .. } in contenders(problem, device, variants) {
        workload.weigh_splits(resident, problem.split, |split, us| {
            let choice = contender.choice(split);
            estimates.push(Estimate { choice, workload: (workload, resident), us: extra_us + us });
        });
    }
    estimates
}

pub(super) fn contenders(
    problem: &Problem,
    device: &DeviceDescription,
    variants: &'static [GemmVariant],
) -> Vec<Contender> {
    let mut contenders = Vec::with_capacity(variants.len().min(32));
    for (transposed, form) in problem.forms() {
        let requirements = form.requirements();
        let ([m, n, k], input) = (form.shape, form.inputs.0);
        let eligible = variants.iter().filter(|variant| requirements.check(variant.capabilities(), device).is_ok());
        for variant in form.worth_weighing(eligible) {
            let operands = [
                (form.planes[0] * m * k, form.reach[0].has(variant.layouts.0)),
                (form.planes[1] * k * n, form.reach[1].has(variant.layouts.1)),
            ];
            let copies = operands.into_iter().filter(|(_, in_place)| !in_place);
            let mut extra_us: f64 =
                copies.map(|(elements, _)| cost::repack_us(elements.saturating_mul(input.bytes()), device)).sum();
            let mut workload = Workload::new(variant.tile, form.shape, [input, form.output], device);
            workload.promotes = (input.is_fp8() || form.weights.is_some())
                && variant.accumulation == Accumulation::Promoted
                && variant.tile.arch == Arch::Sm90a;
            workload.k_major = [variant.layouts.0 == Order::RowMajor, variant.layouts.1 == Order::ColMajor];
            workload.store = form.store(variant.tile);
            workload.planes = form.planes[2];
            let resident = cost::resident_clusters(device, variant.tile);
            (workload.groups, workload.allows_reduction_kernel) = (form.groups, form.allows_reduction_kernel());
            workload.activates = form.fuses;
            if variant.tile.scales == Some(ScaleBlock::Line) {
                extra_us += LINE_SCALES * workload.us(resident, 1);
            }
            contenders.push(Contender { variant, transposed, extra_us, resident, workload });
        }
    }
    // The swapped types may lack the variants that the others have.
    let lowest = contenders.iter().map(|contender| tier(contender.variant)).min();
    contenders.retain(|contender| Some(tier(contender.variant)) == lowest);
    contenders
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    const ROWS: Reach = Reach { row_major: true, col_major: false };
    const COLS: Reach = Reach { row_major: false, col_major: true };

    /// One GEMM with no options, a column-major B and a bf16 output.
    pub fn plain(shape: [usize; 3], input: DType, accumulation: Accumulation) -> Problem {
        Problem {
            shape,
            planes: [1; 3],
            fuses: false,
            inputs: (input, input),
            output: DType::BF16,
            accumulation,
            reach: [ROWS, COLS, ROWS],
            swap: None,
            split: None,
            portable: false,
            is_chosen: false,
            groups: None,
            is_plain: true,
            blocks: None,
            weights: None,
            gather: None,
        }
    }

    /// The choice among the stock variants, with every candidate modelled.
    pub fn exhaustive(problem: &Problem, device: &DeviceDescription) -> Choice {
        GemmVariant::rank(problem, device, crate::gemm_variants())[0].choice
    }

    fn choose(shape: [usize; 3], dtype: DType, accumulation: Accumulation, reach: [Reach; 3]) -> Choice {
        exhaustive(&Problem { reach, ..plain(shape, dtype, accumulation) }, &DeviceDescription::h100())
    }

    #[test]
    fn a_large_product_gets_a_larger_tile_than_a_small_one() {
        let area = |size| {
            let tile = choose([size; 3], DType::BF16, Accumulation::Promoted, [ROWS, COLS, ROWS]).variant.tile;
            tile.rows * tile.cols
        };
        assert!(area(8192) >= 128 * 128 && area(512) <= 128 * 64, "{} and {}", area(8192), area(512));
    }

    #[test]
    fn operands_are_read_where_they_lie() {
        for (a, b) in [(ROWS, ROWS), (ROWS, COLS), (COLS, ROWS), (COLS, COLS)] {
            let layouts = choose([1000; 3], DType::F16, Accumulation::Promoted, [a, b, ROWS]).variant.layouts;
            assert!(a.has(layouts.0) && b.has(layouts.1));
        }
    }

    #[test]
    fn sums_are_fast_only_when_asked() {
        for mode in [Accumulation::Promoted, Accumulation::Fast] {
            assert_eq!(choose([4096; 3], DType::E4M3, mode, [ROWS, COLS, ROWS]).variant.accumulation, mode);
        }
    }

    #[test]
    fn every_precision_is_portable_on_other_gpus_and_on_hopper_only_when_asked() {
        let ampere = DeviceDescription { compute_capability: (8, 6), ..DeviceDescription::h100() };
        for &GemmVariant { inputs, accumulation, .. } in crate::gemm_variants() {
            let is_portable = |device, portable| {
                let problem =
                    Problem { inputs, output: DType::F32, portable, ..plain([300; 3], inputs.0, accumulation) };
                let variant = exhaustive(&problem, device).variant;
                assert_eq!(variant.accumulation == Accumulation::Tf32, accumulation == Accumulation::Tf32);
                variant.tile.is_portable()
            };
            let hopper = DeviceDescription::h100();
            assert!(is_portable(&ampere, false) && is_portable(&hopper, true));
            let is_exact_f32 = inputs.0 == DType::F32 && accumulation == Accumulation::Promoted;
            assert_eq!(is_portable(&hopper, false), is_exact_f32);
        }
    }

    #[test]
    fn a_column_major_output_is_the_transposed_product() {
        assert!(choose([2048; 3], DType::BF16, Accumulation::Promoted, [ROWS, COLS, COLS]).transposed);
    }
}
