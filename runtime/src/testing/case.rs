//! The products that a variant is tried on. Shrinking leads to small, plain ones.

use proptest::prelude::*;
use proptest::sample::select;
use tilewright_dsl::tile::OperandBox;

use super::guarded::{Placement, Spacing};
use super::values::Pattern;
use crate::{DType, GemmVariant, Order};

const OUTPUTS: &[DType] = &[DType::F32, DType::BF16, DType::F16];
const PRIMES: &[usize] = &[2, 3, 7, 13, 31, 67, 127, 131, 257];

#[derive(Clone, Debug)]
pub(super) struct Case {
    /// M, N and K.
    pub shape: [usize; 3],
    /// Of A, B and D.
    pub placements: [Placement; 3],
    pub output: DType,
    pub pattern: Pattern,
    pub scales: Option<[f32; 2]>,
    /// The most parts that a tile is cut into, or `None` for the selector's choice.
    pub split: Option<u32>,
    /// Without guards, tensors end with their allocations, where the simulator and memcheck notice a read.
    pub guards: bool,
    /// Of the values.
    pub seed: u64,
}

/// The elements of K in a stage.
pub(super) fn k_block(variant: &GemmVariant) -> usize {
    OperandBox::lhs(variant.tile, variant.inputs.0, variant.layouts.0).depth as usize
}

pub(super) fn cluster_shape(GemmVariant { tile, .. }: &GemmVariant) -> [usize; 2] {
    [tile.rows * tile.cluster[0], tile.cols * tile.cluster[1]].map(|size| size as usize)
}

/// A size of up to about `steps` times `step`.
fn size(step: usize, steps: usize) -> impl Strategy<Value = usize> {
    prop_oneof![
        6 => 1..=step * steps,
        6 => (1..=step * steps / 16).prop_map(|chunks| 16 * chunks),
        4 => (1..=steps, 0..3usize).prop_map(move |(steps, beside)| step * steps + beside - 1),
        3 => select(PRIMES),
        2 => Just(1),
        1 => Just(0),
    ]
}

fn placement(order: Order, is_input: bool) -> impl Strategy<Value = Placement> {
    let other = if order == Order::RowMajor { Order::ColMajor } else { Order::RowMajor };
    let spacing = prop_oneof![
        8 => (0..3usize).prop_map(|extra_chunks| Spacing::Aligned { extra_chunks }),
        4 => Just(Spacing::Dense),
        2 => (0..9usize, 1..4usize, 0..6usize).prop_map(|(offset, step, gap)| Spacing::Scattered { offset, step, gap }),
        1 => Just(if is_input { Spacing::Broadcast } else { Spacing::Dense }),
    ];
    (prop_oneof![4 => Just(order), 1 => Just(other)], spacing).prop_map(|(order, spacing)| Placement { order, spacing })
}

impl Case {
    pub fn any(variant: &GemmVariant, finite: bool) -> impl Strategy<Value = Self> + use<> {
        let ([rows, cols], (a, b)) = (cluster_shape(variant), variant.layouts);
        let shape = (size(rows, 2), size(cols, 2), size(k_block(variant), 5));
        let placements = (placement(a, true), placement(b, true), placement(Order::RowMajor, false));
        let mut patterns = vec![Pattern::Integers, Pattern::Normal, Pattern::OneSigned];
        patterns.extend((!finite).then_some(Pattern::NonFinite));
        let scales = proptest::option::of([select(&[0.5f32, -4.0, 0.3]), select(&[2.0f32, 0.125, 1.7])]);
        let guards = prop_oneof![3 => Just(true), 1 => Just(false)];
        let split = proptest::option::of(1..6u32);
        (shape, placements, select(OUTPUTS), select(patterns), scales, split, guards, any::<u64>().no_shrink())
            .prop_map(|(shape, placements, output, pattern, scales, split, guards, seed)| Self {
                shape: shape.into(),
                placements: placements.into(),
                output,
                pattern,
                scales,
                split,
                guards,
                seed,
            })
    }

    /// An exact product on the direct path, with at least so many cluster tiles, and a tail along each axis.
    pub fn covering(variant: &GemmVariant, tiles: u32, k_blocks: u32, seed: u64) -> Self {
        let ([rows, cols], down) = (cluster_shape(variant), tiles.isqrt() as usize);
        let across = (tiles as usize).div_ceil(down);
        let orders = [variant.layouts.0, variant.layouts.1, Order::RowMajor];
        Self {
            shape: [down * rows - 5, (across * cols - 1) / 8 * 8, k_blocks as usize * k_block(variant) - 3],
            placements: orders.map(|order| Placement { order, spacing: Spacing::Aligned { extra_chunks: 0 } }),
            output: OUTPUTS[(seed % OUTPUTS.len() as u64) as usize],
            pattern: Pattern::Integers,
            scales: None,
            split: Some(1 + (seed % 3) as u32),
            guards: true,
            seed,
        }
    }

    /// Whether no sum is rounded before the epilogue.
    pub fn is_exact(&self) -> bool {
        let is_power_of_two = |scale: &f32| scale.to_bits().trailing_zeros() >= f32::MANTISSA_DIGITS - 1;
        self.pattern == Pattern::Integers && self.scales.iter().flatten().all(is_power_of_two)
    }

    /// Whether the operands are independent values of mean zero.
    pub fn is_zero_mean(&self) -> bool {
        self.pattern == Pattern::Normal && self.placements.iter().all(|place| place.spacing != Spacing::Broadcast)
    }
}
