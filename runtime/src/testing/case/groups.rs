//! Turns a case into a grouped one. A, B and D keep the kernel's axis order, and each pass gets views of them.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::{Case, cluster_shape, k_block, size};
use crate::device::Tensor;
use crate::ops::gemm::GroupedGemm;
use crate::ops::pass::Pass;
use crate::ops::weights::QuantizedWeights;
use crate::testing::Effort;
use crate::testing::guarded::{BLANK, Stacking};
use crate::{GemmVariant, GroupAxis, Side};

/// A warp looks at 32 groups at a time.
const MANY: &[usize] = &[31, 32, 33, 64, 65];
const VERY_MANY: &[usize] = &[96, 257, 1024, 1025];
/// With more drawn groups than this, each is kept to [`NARROW`] along its other axes.
const FEW: usize = 6;
const NARROW: usize = 48;

/// One of the constructors of [`GroupedGemm`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::testing) struct GroupedCall {
    pass: Pass,
    is_masked: bool,
}

impl GroupedCall {
    pub const FORWARD: Self = Self { pass: Pass::Fprop, is_masked: false };
    pub const MASKED: Self = Self { pass: Pass::Fprop, is_masked: true };
    pub const DGRAD: Self = Self { pass: Pass::Dgrad, is_masked: false };
    pub const WGRAD: Self = Self { pass: Pass::Wgrad, is_masked: false };

    fn served_by(variant: &GemmVariant) -> &'static [Self] {
        match (variant.groups, variant.tile.weights) {
            (Some(GroupAxis::K), _) => &[Self::WGRAD],
            (_, Some(_)) => &[Self::FORWARD, Self::MASKED],
            _ if variant.tile.gather.is_some() => &[Self::FORWARD, Self::DGRAD],
            _ => &[Self::FORWARD, Self::MASKED, Self::DGRAD],
        }
    }

    /// Three consecutive seeds give each pass once. The name's length varies which output type a pass is paired with.
    fn by_seed(variant: &GemmVariant, seed: u64) -> Self {
        let (calls, seed) = (Self::served_by(variant), seed.wrapping_add(variant.name.len() as u64));
        calls[(seed % calls.len() as u64) as usize]
    }

    /// The axis that the groups partition, M or K, as an index into a case's shape.
    fn axis(self) -> usize {
        if self == Self::WGRAD { 2 } else { 0 }
    }

    /// Whether A, B and D have a matrix for each group.
    fn stacks(self) -> [bool; 3] {
        [self == Self::MASKED, self != Self::WGRAD, matches!(self, Self::MASKED | Self::WGRAD)]
    }

    /// Transposes A and B, or their scales, into the axis order that this pass takes.
    pub fn pose<T>(self, [a, b]: [&Tensor<T>; 2]) -> [Tensor<T>; 2] {
        match self.pass {
            Pass::Fprop => [a.clone(), b.t()],
            Pass::Dgrad => [a.clone(), b.clone()],
            Pass::Wgrad => [a.t(), b.clone()],
        }
    }

    /// Gathers the operand on this side of a GEMM from [`product`](Self::product).
    pub fn gather<'a>(self, gemm: GroupedGemm<'a>, side: Side, indices: &'a Tensor<i32>) -> GroupedGemm<'a> {
        if side == Side::B || self.pass == Pass::Fprop { gemm.gather_x(indices) } else { gemm.gather_dy(indices) }
    }

    /// The GEMM of operands from [`pose`](Self::pose). Any `weights` replace the second, in a forward pass.
    pub fn product<'a>(
        self,
        [first, second]: &'a [Tensor; 2],
        weights: Option<&'a QuantizedWeights>,
        sizes: &'a Tensor<i32>,
    ) -> GroupedGemm<'a> {
        match (self.pass, weights) {
            (_, Some(weights)) if self.is_masked => GroupedGemm::masked_quantized(first, weights, sizes),
            (_, Some(weights)) => GroupedGemm::forward_quantized(first, weights, sizes),
            (Pass::Fprop, _) if self.is_masked => GroupedGemm::masked(first, second, sizes),
            (Pass::Fprop, _) => GroupedGemm::forward(first, second, sizes),
            (Pass::Dgrad, _) => GroupedGemm::dgrad(first, second, sizes),
            (Pass::Wgrad, _) => GroupedGemm::wgrad(first, second, sizes),
        }
    }
}

#[derive(Clone, Debug)]
pub(in crate::testing) struct Groups {
    pub call: GroupedCall,
    pub sizes: Vec<usize>,
    pub bias_gradient: bool,
    pub expected_rows: Option<usize>,
}

impl Groups {
    fn plain(call: GroupedCall, sizes: Vec<usize>) -> Self {
        Self { call, sizes, bias_gradient: false, expected_rows: None }
    }

    /// The rows up to the last that any group uses.
    pub fn end(&self) -> usize {
        let sizes = self.sizes.iter().copied();
        if self.call == GroupedCall::MASKED { sizes.max().unwrap_or(0) } else { sizes.sum() }
    }

    /// For each matrix of the output, the number of rows that belong to a group. `None` in wgrad, where all do.
    pub fn output_rows(&self) -> Option<Vec<usize>> {
        match self.call {
            GroupedCall::MASKED => Some(self.sizes.clone()),
            GroupedCall::WGRAD => None,
            _ => Some(vec![self.end()]),
        }
    }
}

impl Case {
    /// Divides the case into `groups`, with `spare_rows` unused rows after the last group.
    fn grouped(mut self, groups: Groups, spare_rows: usize) -> Self {
        let (call, count) = (groups.call, groups.sizes.len());
        self.shape[call.axis()] = groups.end() + spare_rows;
        for (placement, is_stacked) in self.placements.iter_mut().zip(call.stacks()) {
            placement.stacking = match (is_stacked, placement.stacking) {
                (false, _) => Stacking::Shared,
                (true, Stacking::Shared) => Stacking::Apart { gap: 0 },
                (true, stacking) => stacking,
            };
        }
        // A per-row operand for all rows, repeated for each group, would be by far the largest tensor.
        let shares_rows = count > FEW && !call.stacks()[2];
        let spread = self.spread.map(|spread| if shares_rows { spread.with_shared_rows() } else { spread });
        let options = self.options.map(|options| options.for_call(call, shares_rows));
        Self { planes: Some(count), groups: Some(groups), options, spread, swap: false, ..self }
    }

    /// Cases like `dense`, in a few groups of any size, or in many of which most are nearly empty.
    pub fn any_grouped<S>(dense: S, variant: &GemmVariant, effort: Effort) -> impl Strategy<Value = Self> + use<S>
    where
        S: Strategy<Value = Self>,
    {
        let calls = GroupedCall::served_by(variant);
        let step = if calls == [GroupedCall::WGRAD] { k_block(variant) } else { variant.tile.rows as usize };
        let (counts, most, steps) = match effort {
            Effort::Quick => (vec![FEW + 1], 2, 2),
            Effort::Simulated => (MANY.to_vec(), FEW, 3),
            Effort::Gpu => ([MANY, VERY_MANY].concat(), FEW, 3),
        };
        let few = vec(prop_oneof![2 => Just(0), 2 => 1..8usize, 5 => size(step, steps)], 1..=most);
        let many = select(counts).prop_flat_map(move |count| {
            let largest = if count > 100 { 20 } else { 2 * step + 1 };
            vec(prop_oneof![24 => Just(0), 6 => 1..4usize, 1 => 1..=largest], count)
        });
        let groups = (
            select(calls),
            prop_oneof![3 => few, 1 => many],
            any::<bool>(),
            proptest::option::weighted(0.3, select(&[0, 1, 100, 1000, usize::MAX])),
        );
        let spare_rows = prop_oneof![2 => Just(0), 2 => 1..20usize, 1 => 1..2 * step];
        (dense, groups, spare_rows).prop_map(|(mut case, (call, sizes, sums, expected_rows), spare_rows)| {
            if sizes.len() > FEW {
                case.shape = case.shape.map(|size| if size > NARROW { 1 + (size - 1) % NARROW } else { size });
            }
            let bias_gradient = sums && call == GroupedCall::WGRAD;
            case.grouped(Groups { call, sizes, bias_gradient, expected_rows }, spare_rows)
        })
    }

    /// As [`covering`](Self::covering), with at least `turns` tiles for each of `clusters`. Some groups are empty, some
    /// have one row, and some an odd number of tiles.
    pub fn covering_groups(variant: &GemmVariant, [clusters, turns]: [u32; 2], k_blocks: u32, seed: u64) -> Self {
        let (call, tiles) = (GroupedCall::by_seed(variant, seed), clusters * turns);
        let (rows, depth) = (variant.tile.rows as usize, k_blocks as usize * k_block(variant));
        // Each group has about the square root of all tiles, but only one in the simulator's small waves.
        let (base, mut sizes, mut next) = if call == GroupedCall::WGRAD {
            let base = Self::covering(variant, if clusters > 8 { tiles.isqrt() } else { 1 }, k_blocks, seed);
            (Self { split: Some(2 + (seed % 2) as u32), ..base }, vec![0, 1], vec![depth - 3, depth, depth + 1])
        } else {
            let base = Self::covering(variant, 1, k_blocks, seed);
            let n = base.shape[1] + (tiles.isqrt() as usize - 1) * cluster_shape(variant)[1];
            let base = Self { shape: [0, n, base.shape[2]], ..base };
            (base, vec![1, 0, 3 * rows - 5], vec![rows + 17, rows, 0, 1, 3 * rows - 5])
        };
        loop {
            let case = base.clone().grouped(Groups::plain(call, sizes.clone()), 7);
            let may_cut_nothing =
                call == GroupedCall::WGRAD && clusters > 1 && sizes.len().is_multiple_of(clusters as usize);
            if case.deep_tiles_a_block(variant, clusters, k_blocks) >= turns && !may_cut_nothing {
                return case;
            }
            sizes.push(next[0]);
            next.rotate_left(1);
        }
    }

    /// As [`fusing`](Self::fusing), with every option of a pass.
    pub fn fusing_groups(variant: &GemmVariant, seed: u64) -> Self {
        let (call, mut case) = (GroupedCall::by_seed(variant, seed), Self::fusing(variant, false, seed));
        // The bias gradient takes a block for every 32 rows of dW, which is slow to simulate.
        case.shape[0] = 27;
        let sizes = if call == GroupedCall::WGRAD {
            vec![0, case.shape[2]]
        } else {
            vec![5, 0, variant.tile.rows as usize - 3]
        };
        case.grouped(Groups { bias_gradient: call == GroupedCall::WGRAD, ..Groups::plain(call, sizes) }, 3)
    }

    /// Blanks the rows that no group uses, which makes them NaN. `axes` maps each matrix axis to M, N, K or `None`.
    pub fn blank_unused(&self, mut words: Vec<u64>, [rows, cols]: [usize; 2], axes: [Option<usize>; 2]) -> Vec<u64> {
        let Some(groups) = &self.groups else { return words };
        let Some(axis) = axes.iter().position(|&axis| axis == Some(groups.call.axis())) else { return words };
        let has_own_rows = groups.call == GroupedCall::MASKED && words.len() > rows * cols;
        for (plane, words) in words.chunks_mut((rows * cols).max(1)).enumerate() {
            let end = if has_own_rows { groups.sizes[plane] } else { groups.end() };
            if axis == 0 {
                words[end * cols..].fill(BLANK);
            } else {
                words.chunks_mut(cols).for_each(|row| row[end..].fill(BLANK));
            }
        }
        words
    }
}
