//! The GEMM problems that a variant is tested on. Shrinking leads to small, plain ones.

pub(super) mod fused;
pub(super) mod groups;

use proptest::prelude::*;
use proptest::sample::select;
use tilewright_dsl::tile::OperandBox;

use self::fused::{Options, Spread};
use self::groups::{GroupedCall, Groups};
use super::Failure;
use super::guarded::{Guarded, Maker, Placement, Role, Spacing, Stacking};
use super::values::{Pattern, Values};
use crate::{DType, GemmVariant, Order};

pub(super) const OUTPUTS: &[DType] = &[DType::F32, DType::BF16, DType::F16];
const NARROW_OUTPUTS: &[DType] = &[DType::E4M3, DType::E5M2];
const PRIMES: &[usize] = &[2, 3, 7, 13, 31, 67, 127, 131, 257];

#[derive(Clone, Debug)]
pub(super) struct Case {
    /// M, N and K.
    pub shape: [usize; 3],
    /// The size of the batch, or the number of groups.
    pub planes: Option<usize>,
    pub groups: Option<Groups>,
    /// The memory layouts of A, B and D.
    pub placements: [Placement; 3],
    pub output: DType,
    pub pattern: Pattern,
    pub scales: Option<[f32; 2]>,
    pub options: Option<Options>,
    /// The broadcast operand to pass for each `Spread` argument of an epilogue.
    pub spread: Option<Spread>,
    /// Whether the GEMM is given as its transpose, and run with an operand swap.
    pub swap: bool,
    /// The most K-splits of a tile, or `None` for the selector's choice.
    pub split: Option<u32>,
    /// Whether NaN guards surround each tensor. Without them, the simulator and memcheck catch out-of-bounds reads.
    pub guards: bool,
    /// The seed of the tensors' values.
    pub seed: u64,
}

/// The elements of K in a stage.
pub(super) fn k_block(variant: &GemmVariant) -> usize {
    OperandBox::lhs(variant.tile, variant.inputs.0, variant.layouts.0).depth.max(variant.tile.depth) as usize
}

pub(super) fn cluster_shape(GemmVariant { tile, .. }: &GemmVariant) -> [usize; 2] {
    [tile.rows * tile.cluster[0], tile.cols * tile.cluster[1]].map(|size| size as usize)
}

pub(super) fn is_power_of_two(scale: &f32) -> bool {
    scale.to_bits().trailing_zeros() >= f32::MANTISSA_DIGITS - 1
}

/// A size of up to about `steps` times `step`.
pub(super) fn size(step: usize, steps: usize) -> impl Strategy<Value = usize> {
    prop_oneof![
        6 => 1..=step * steps,
        6 => (1..=step * steps / 16).prop_map(|chunks| 16 * chunks),
        4 => (1..=steps, 0..3usize).prop_map(move |(steps, beside)| step * steps + beside - 1),
        3 => select(PRIMES),
        2 => Just(1),
        1 => Just(0),
    ]
}

pub(super) fn spacing(is_input: bool) -> impl Strategy<Value = Spacing> {
    prop_oneof![
        8 => (0..3usize).prop_map(|extra_chunks| Spacing::Aligned { extra_chunks }),
        4 => Just(Spacing::Dense),
        2 => (0..9usize, 1..4usize, 0..6usize).prop_map(|(offset, step, gap)| Spacing::Scattered { offset, step, gap }),
        1 => Just(if is_input { Spacing::Broadcast } else { Spacing::Dense }),
    ]
}

pub(super) fn placement(order: Order, is_input: bool) -> impl Strategy<Value = Placement> {
    let other = if order == Order::RowMajor { Order::ColMajor } else { Order::RowMajor };
    let stacking = prop_oneof![
        4 => select(&[0, 16, 3]).prop_map(|gap| Stacking::Apart { gap }),
        1 => Just(Stacking::Interleaved),
        2 => select(if is_input { &[Stacking::Repeated, Stacking::Shared][..] } else { &[Stacking::Apart { gap: 0 }] }),
    ];
    (prop_oneof![4 => Just(order), 1 => Just(other)], spacing(is_input), stacking)
        .prop_map(|(order, spacing, stacking)| Placement { order, spacing, stacking })
}

impl Case {
    /// Draws any case. Options and operand swaps are drawn only if the family has the standard epilogue (`is_plain`).
    pub fn any(variant: &GemmVariant, is_plain: bool, finite: bool) -> impl Strategy<Value = Self> + use<> {
        let ([rows, cols], (a, b)) = (cluster_shape(variant), variant.layouts);
        let shape = (size(rows, 2), size(cols, 2), size(k_block(variant), 5));
        let placements = (placement(a, true), placement(b, true), placement(Order::RowMajor, false));
        let mut patterns = vec![Pattern::Integers, Pattern::Normal, Pattern::OneSigned];
        patterns.extend((!finite).then_some(Pattern::NonFinite));
        let scales = proptest::option::of([select(&[0.5f32, -4.0, 0.3]), select(&[2.0f32, 0.125, 1.7])]);
        let guards = prop_oneof![3 => Just(true), 1 => Just(false)];
        let split = proptest::option::of(1..6u32);
        let fuses = is_plain && variant.tile.has_room_to_fuse();
        let options = proptest::option::of(Options::any()).prop_map(move |options| options.filter(|_| fuses));
        let planes = proptest::option::weighted(0.3, prop_oneof![8 => 2..4usize, 1 => 0..2usize]);
        let swap = proptest::bool::weighted(0.3).prop_map(move |swap| swap && is_plain);
        let whole = (planes, options, proptest::option::weighted(0.9, Spread::of_any_shape()), swap);
        let output = prop_oneof![5 => select(OUTPUTS), 1 => select(NARROW_OUTPUTS)];
        (shape, placements, output, select(patterns), scales, whole, split, guards, any::<u64>().no_shrink()).prop_map(
            |(shape, placements, output, pattern, scales, (planes, options, spread, swap), split, guards, seed)| Self {
                shape: shape.into(),
                planes,
                groups: None,
                placements: placements.into(),
                options,
                spread,
                swap,
                output,
                pattern,
                scales,
                split,
                guards,
                seed,
            },
        )
    }

    /// An exact GEMM whose operands are read in place, with at least `tiles` cluster tiles and a tail along each axis.
    pub fn covering(variant: &GemmVariant, tiles: u32, k_blocks: u32, seed: u64) -> Self {
        let ([rows, cols], down) = (cluster_shape(variant), tiles.isqrt() as usize);
        let across = (tiles as usize).div_ceil(down);
        let spacing = Spacing::Aligned { extra_chunks: 0 };
        let orders = [variant.layouts.0, variant.layouts.1, Order::RowMajor];
        Self {
            shape: [down * rows - 5, (across * cols - 1) / 8 * 8, k_blocks as usize * k_block(variant) - 3],
            planes: None,
            groups: None,
            placements: orders.map(|order| Placement { order, spacing, stacking: Stacking::Apart { gap: 0 } }),
            options: None,
            spread: None,
            swap: false,
            output: OUTPUTS[(seed % OUTPUTS.len() as u64) as usize],
            pattern: Pattern::Integers,
            scales: None,
            split: Some(1 + (seed % 3) as u32),
            guards: true,
            seed,
        }
    }

    /// A split-K batch of two with every option, two cluster tiles along M, and a tail along each axis.
    pub fn fusing(variant: &GemmVariant, swap: bool, seed: u64) -> Self {
        let ([rows, cols], case) = (cluster_shape(variant), Self::covering(variant, 1, 3, seed));
        let (shape, options) = ([rows + 11, cols - 3, case.shape[2]], Some(Options::all(seed)));
        Self { shape, planes: Some(2), options, swap, split: Some(2), ..case }
    }

    /// The fewest tiles with at least `k_blocks` K steps that any of `clusters` clusters gets in the full waves.
    pub fn deep_tiles_a_block(&self, variant: &GemmVariant, clusters: u32, k_blocks: u32) -> u32 {
        let ([m, n, k], [rows, cols], tile) = (self.shape, cluster_shape(variant), variant.tile);
        let (across, is_deep) = (n.div_ceil(cols), |k: usize| k.div_ceil(k_block(variant)) >= k_blocks as usize);
        let of_a_plane = m.div_ceil(rows) * across;
        let tiles = match &self.groups {
            None => vec![is_deep(k); of_a_plane],
            Some(Groups { call: GroupedCall::WGRAD, sizes, .. }) => {
                sizes.iter().flat_map(|&size| vec![is_deep(size); of_a_plane]).collect()
            }
            Some(Groups { sizes, .. }) => {
                let height = tile.grouped_rows() as usize;
                let down: usize = sizes.iter().map(|size| size.next_multiple_of(height) / tile.rows as usize).sum();
                vec![is_deep(k); down * across / tile.cluster[0] as usize]
            }
        };
        let of = |cluster| tiles.chunks_exact(clusters as usize).filter(|wave| wave[cluster]).count() as u32;
        (0..clusters as usize).map(of).min().unwrap_or(0)
    }

    /// The case as the caller passes it: transposed if `swap` is set.
    pub fn posed(&self) -> Self {
        let ([m, n, k], [a, b, d]) = (self.shape, self.placements);
        let flipped = |placement: Placement| {
            let order = if placement.order == Order::RowMajor { Order::ColMajor } else { Order::RowMajor };
            Placement { order, ..placement }
        };
        // With few rows, a row-major D is swapped too.
        let placements = [flipped(b), flipped(a), if self.seed & 8 == 0 { d } else { flipped(d) }];
        if self.swap { Self { shape: [n, m, k], placements, ..self.clone() } } else { self.clone() }
    }

    /// Creates A, whose `axes` are `[0, 2]`, or B. Rows that no group uses are NaN, if the type has that.
    pub fn operand(
        &self,
        maker: &Maker,
        values: &mut Values,
        dtype: DType,
        axes: [usize; 2],
    ) -> Result<Guarded, Failure> {
        let (name, placement) = if axes[0] == 0 { ("A", self.placements[0]) } else { ("B", self.placements[1]) };
        let is_fp4 = dtype == DType::U8;
        let shape = axes.map(|axis| if is_fp4 && axis == 2 { self.shape[2] / 2 } else { self.shape[axis] });
        let count = maker.count(shape, placement);
        let words = match is_fp4 {
            true => values.fp4_pairs(self.pattern, count),
            false => self.blank_unused(values.floats(dtype, self.pattern, count), shape, axes.map(Some)),
        };
        maker.make((name, Role::Read), (dtype, shape, placement), words)
    }

    /// Whether D starts with values that the GEMM adds to.
    pub fn updates(&self) -> bool {
        self.options.as_ref().is_some_and(|options| options.updates(self.output))
    }

    /// Whether the accumulator is exact, with no rounding before the epilogue.
    pub fn is_exact(&self) -> bool {
        self.pattern == Pattern::Integers && self.scales.iter().flatten().all(is_power_of_two)
    }

    /// Whether the operands are independent values of mean zero.
    pub fn is_zero_mean(&self) -> bool {
        self.pattern == Pattern::Normal
            && self.placements.iter().all(|place| place.spacing != Spacing::Broadcast)
            && self.planes.is_none()
    }
}
