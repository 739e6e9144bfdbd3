//! The convolutions that a variant is tried on. Shrinking leads to small, plain ones.

use proptest::array::uniform2;
use proptest::prelude::*;
use proptest::sample::select;

use crate::ops::conv::Convolution;
use crate::testing::case::{OUTPUTS, is_power_of_two, spacing};
use crate::testing::guarded::Spacing;
use crate::testing::values::Pattern;
use crate::{DType, ImageLayout, TileSpec};

const LAYOUTS: &[ImageLayout] = &[ImageLayout::Nhwc, ImageLayout::Chwn, ImageLayout::Nchw];
const IN_ORDER: [usize; 4] = [0, 1, 2, 3];

/// How a tensor of four axes lies in memory.
#[derive(Clone, Copy, Debug)]
pub(super) struct View {
    /// The tensor's axes in memory order, the contiguous one last.
    order: [usize; 4],
    spacing: Spacing,
    /// The tensor is a window into one that is `margin` larger along the two middle axes.
    margin: usize,
}

impl View {
    const ALIGNED: Self = Self { order: IN_ORDER, spacing: Spacing::Aligned { extra_chunks: 0 }, margin: 0 };

    fn any(is_input: bool) -> impl Strategy<Value = Self> {
        let order = prop_oneof![6 => Just(IN_ORDER), 1 => Just(IN_ORDER).prop_shuffle()];
        (order, spacing(is_input), prop_oneof![3 => Just(0), 1 => 1..4usize])
            .prop_map(|(order, spacing, margin)| Self { order, spacing, margin })
    }

    /// The strides, and the start offset.
    pub fn layout(self, dtype: DType, shape: [usize; 4]) -> ([usize; 4], usize) {
        let ([outer, rows, cols, inner], mut strides) = (self.order, [0; 4]);
        let (pitch, step, offset) = self.spacing.lines(dtype, shape[inner]);
        (strides[inner], strides[cols]) = (step, pitch);
        strides[rows] = (pitch * (shape[cols] + self.margin)).max(shape[inner]);
        strides[outer] = strides[rows] * (shape[rows] + self.margin);
        (strides, offset)
    }
}

/// A convolution along H or W.
#[derive(Clone, Copy, Debug)]
pub(super) struct Axis {
    /// The size of dy, unless the padding alone makes it larger.
    outputs: usize,
    taps: usize,
    stride: usize,
    dilation: usize,
    padding: [usize; 2],
    /// The most rows or columns of the padded x after the last one that a filter tap reads.
    spare: usize,
}

impl Axis {
    prop_compose! {
        fn any()(
            outputs in prop_oneof![1 => Just(1), 6 => 1..10usize, 2 => 10..40usize, 1 => 250..270usize],
            taps in prop_oneof![2 => Just(1), 4 => Just(3), 3 => 2..8usize, 1 => 8..18usize],
            stride in prop_oneof![5 => Just(1), 3 => Just(2), 2 => 3..9usize, 1 => 9..20usize],
            dilation in prop_oneof![6 => Just(1), 2 => 2..5usize, 1 => 5..40usize, 1 => select(&[64, 129, 300])],
            padding in uniform2(prop_oneof![3 => Just(0), 5 => 1..4usize, 2 => 4..20usize]),
            spare in 0..4usize,
        ) -> Self {
            Self { outputs, taps, stride, dilation, padding, spare }
        }
    }

    fn reach(self) -> usize {
        (self.taps - 1) * self.dilation + 1
    }

    fn inputs(self) -> usize {
        let padded = (self.outputs - 1) * self.stride + self.reach() + self.spare.min(self.stride - 1);
        padded.saturating_sub(self.padding[0] + self.padding[1]).max(1)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Case {
    pub images: usize,
    pub groups: usize,
    /// The input channels of one group.
    pub channels: usize,
    /// The output channels of one group.
    pub filters: usize,
    pub axes: [Axis; 2],
    pub layout: ImageLayout,
    /// The memory layouts of x, dy and dW.
    pub views: [View; 3],
    pub output: DType,
    pub pattern: Pattern,
    pub scales: [Option<f32>; 2],
    pub accumulates: bool,
    /// The most K-splits, or `None` for the selector's choice.
    pub split: Option<u32>,
    /// Whether NaN guards surround each tensor. Without them, the simulator and memcheck catch out-of-bounds reads.
    pub guards: bool,
    /// The seed of the tensors' values.
    pub seed: u64,
}

/// Draws the number of groups, and the channels and filters of one group.
fn widths(tile: TileSpec) -> impl Strategy<Value = (usize, usize, usize)> {
    let cols = tile.cols as usize;
    let width = |most: usize| prop_oneof![1 => Just(1), 1 => Just(3), 3 => 1..=most, 3 => (1..=most / 16).prop_map(|chunks| 16 * chunks)];
    prop_oneof![
        5 => (Just(1), width(144), prop_oneof![3 => width(cols.max(16) + 32), 1 => cols - 1..=cols + 1]),
        3 => (2..10usize, width(40), width(40)),
        1 => (2..40usize, select(&[2, 4, 8]), select(&[2, 4, 8])),
        2 => (prop_oneof![2..70usize, select(&[16, 32, 144])], Just(1), prop_oneof![2 => Just(1), 1 => 2..5usize]),
    ]
}

impl Case {
    /// Draws any case. Most have the `native` layout, and none has a [`work`](Self::work) of much over `most_work`.
    pub fn any(tile: TileSpec, native: ImageLayout, most_work: usize) -> impl Strategy<Value = Self> {
        let images =
            prop_oneof![10 => 1..5usize, 4 => 5..40usize, 6 => select(&[8, 16, 32, 48, 64, 144]), 1 => Just(0)];
        let layout = prop_oneof![1 => Just(native), 1 => select(LAYOUTS)];
        let square = Axis::any().prop_map(|axis| [axis; 2]);
        let axes = prop_oneof![2 => [Axis::any(), Axis::any()], 1 => square];
        let shape = (images, widths(tile), axes, layout, [View::any(true), View::any(true), View::any(false)]);
        let patterns = prop_oneof![
            4 => Just(Pattern::Integers),
            2 => Just(Pattern::Normal),
            1 => Just(Pattern::OneSigned),
            1 => Just(Pattern::NonFinite),
        ];
        let scales = [&[0.5f32, -4.0, 0.3], &[2.0, 0.125, 1.7]].map(|scales| proptest::option::of(select(scales)));
        let split = proptest::option::of(prop_oneof![4 => 1..6u32, 1 => select(&[17, 1000])]);
        let guards = prop_oneof![3 => Just(true), 1 => Just(false)];
        let options = (select(OUTPUTS), patterns, scales, proptest::bool::weighted(0.3), split, guards);
        (shape, options, any::<u64>().no_shrink()).prop_map(move |(shape, options, seed)| {
            let (images, (groups, channels, filters), axes, layout, views) = shape;
            let (output, pattern, scales, accumulates, split, guards) = options;
            #[rustfmt::skip]
            let case = Self {
                images, groups, channels, filters, axes, layout, views,
                output, pattern, scales, accumulates, split, guards, seed,
            };
            case.within(most_work)
        })
    }

    /// Roughly the multiply-adds, with a kernel's padding. Making and copying an element counts as several.
    fn work(&self) -> usize {
        const OF_AN_ELEMENT: usize = 256;
        let [x, dy, dw @ [_, rows, cols, _]] = self.shapes();
        let [x, dy, dw] = [x, dy, dw].map(|shape| shape.iter().product::<usize>());
        let pixels = dy / (self.groups * self.filters);
        let slots = rows * cols * (self.groups * self.channels).next_multiple_of(16);
        slots * self.filters.next_multiple_of(64) * (pixels + 256) + OF_AN_ELEMENT * (x + dy + dw)
    }

    /// Halves the sizes in turn until the work fits. The seed picks the first, so each size stays large in some cases.
    fn within(mut self, most_work: usize) -> Self {
        for turn in (self.seed as usize % 64..).take(128) {
            if self.work() <= most_work {
                break;
            }
            let Self { images, groups, channels, filters, axes: [down, across], .. } = &mut self;
            let sizes = [images, &mut down.outputs, groups, &mut across.taps, channels];
            let sizes = sizes.into_iter().chain([&mut across.outputs, filters, &mut down.taps]);
            sizes.skip(turn % 8).take(1).for_each(|size| *size = size.div_ceil(2));
        }
        self
    }

    /// Small integers in a padded 3x3 convolution that a variant reads in place, with a tail along each axis.
    pub fn plain(tile: TileSpec, layout: ImageLayout, seed: u64) -> Self {
        let axis = |outputs| Axis { outputs, taps: 3, stride: 1, dilation: 1, padding: [1, 1], spare: 0 };
        let (images, axes) = if layout == ImageLayout::Chwn { (29, [2, 3]) } else { (1, [11, 13]) };
        Self {
            images,
            groups: 1,
            channels: Self::channels_a_tile(tile) - 3,
            filters: tile.cols as usize - 3,
            axes: axes.map(axis),
            layout,
            views: [View::ALIGNED; 3],
            output: OUTPUTS[(seed % OUTPUTS.len() as u64) as usize],
            pattern: Pattern::Integers,
            scales: [None; 2],
            accumulates: false,
            split: Some(1),
            guards: true,
            seed,
        }
    }

    /// The number of channels whose nine taps about fill a tile's rows.
    pub fn channels_a_tile(tile: TileSpec) -> usize {
        (tile.rows as usize / 9 / 16).max(1) * 16
    }

    /// Lengthens the reduction axis (the pixels) by a quarter.
    pub fn deepen(&mut self) {
        let size = if self.layout == ImageLayout::Chwn { &mut self.axes[0].outputs } else { &mut self.images };
        *size += size.div_ceil(4);
    }

    pub fn convolution(&self) -> Convolution {
        let both = |of: fn(Axis) -> usize| self.axes.map(of);
        let convolution = Convolution::new(both(|axis| axis.taps)).groups(self.groups).layout(self.layout);
        let convolution = convolution.stride(both(|axis| axis.stride)).dilation(both(|axis| axis.dilation));
        convolution.uneven_padding(self.axes.map(|axis| axis.padding))
    }

    /// The shapes of x, dy and dW.
    pub fn shapes(&self) -> [[usize; 4]; 3] {
        let Self { images, groups, channels, filters, axes, layout, .. } = *self;
        let outputs = |axis: Axis| (axis.inputs() + axis.padding[0] + axis.padding[1] - axis.reach()) / axis.stride + 1;
        let ([h, w], [p, q]) = (axes.map(Axis::inputs), axes.map(outputs));
        [
            layout.arrange([images, h, w, groups * channels]),
            layout.arrange([images, p, q, groups * filters]),
            [groups * filters, axes[0].taps, axes[1].taps, channels],
        ]
    }

    fn has_independent_values(&self) -> bool {
        self.views.iter().all(|view| view.spacing != Spacing::Broadcast)
    }

    /// Whether no sum is rounded before the output. A fast 8-bit sum holds every integer up to 2^14, which independent
    /// terms of mean zero stay far below.
    pub fn is_exact(&self) -> bool {
        let pixels = self.shapes()[1].iter().product::<usize>() / (self.groups * self.filters);
        self.pattern == Pattern::Integers
            && pixels <= if self.has_independent_values() { 1 << 20 } else { 1 << 11 }
            && self.scales.iter().flatten().all(is_power_of_two)
    }

    pub fn is_zero_mean(&self) -> bool {
        self.pattern == Pattern::Normal && self.has_independent_values()
    }
}
