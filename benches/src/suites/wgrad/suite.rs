//! The convolutions whose weight gradients are timed.

use tilewright::{Convolution, ImageLayout, Result, WgradVariant};

use crate::harness::case::Precision;

/// ResNet-50's layers at a batch of 64: the image's side, C, K, the filter's side and the stride.
const LAYERS: [[usize; 5]; 9] = [
    [56, 64, 64, 3, 1],
    [28, 128, 128, 3, 1],
    [14, 256, 256, 3, 1],
    [7, 512, 512, 3, 1],
    [56, 64, 256, 1, 1],
    [14, 1024, 256, 1, 1],
    [56, 128, 128, 3, 2],
    [28, 256, 256, 3, 2],
    [224, 3, 64, 7, 2],
];
const BATCH: usize = 64;

/// One weight gradient to time. Its output is always f16.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WgradCase {
    /// \[N, H, W, C\], whatever the layout.
    pub x: [usize; 4],
    /// The number of filters, K.
    pub filters: usize,
    /// The geometry and the layout.
    pub convolution: Convolution,
    /// The input type and accumulation mode.
    pub precision: Precision,
}

/// The padding that keeps the size of an image at stride 1.
pub(super) fn usual_padding(convolution: &Convolution) -> [usize; 2] {
    [0, 1].map(|axis| convolution.filter[axis] / 2 * convolution.dilation[axis])
}

impl WgradCase {
    /// The precisions and layouts of the `wgrad` suite.
    pub const MODES: [(Precision, ImageLayout); 5] = [
        (Precision::F16, ImageLayout::Nhwc),
        (Precision::E4m3, ImageLayout::Nhwc),
        (Precision::E4m3Fast, ImageLayout::Nhwc),
        (Precision::E4m3, ImageLayout::Chwn),
        (Precision::E4m3Fast, ImageLayout::Chwn),
    ];
    /// The seed of the `wgrad-random` suite.
    pub const SEED: u64 = 1;
    /// The number of convolutions in the `wgrad-random` suite.
    pub const RANDOM_COUNT: usize = 50;

    /// A case in f16.
    pub fn new(x: [usize; 4], filters: usize, convolution: Convolution) -> Self {
        Self { x, filters, convolution, precision: Precision::F16 }
    }

    /// The convolutions of the `wgrad` suite, in f16 and NHWC.
    pub fn layers() -> [Self; 9] {
        LAYERS.map(|[side, channels, filters, filter, stride]| {
            let convolution = Convolution::new([filter; 2]).stride([stride; 2]).padding([filter / 2; 2]);
            Self::new([BATCH, side, side, channels], filters, convolution)
        })
    }

    /// The `wgrad` suite: each convolution in each of [`Self::MODES`].
    pub fn suite() -> Vec<Self> {
        Self::layers().iter().flat_map(|case| Self::MODES.map(|mode| case.in_mode(mode))).collect()
    }

    /// The same convolution in another precision and layout.
    #[must_use]
    pub fn in_mode(&self, (precision, layout): (Precision, ImageLayout)) -> Self {
        Self { precision, convolution: self.convolution.layout(layout), ..*self }
    }

    /// The same convolution in f16 and NHWC, where cuDNN is at its best.
    #[must_use]
    pub fn baseline(&self) -> Self {
        self.in_mode(Self::MODES[0])
    }

    /// The shape of dy as \[N, P, Q, K\], whatever the layout.
    pub fn dy(&self) -> Result<[usize; 4]> {
        self.baseline().convolution.output_shape(&self.x, self.filters)
    }

    /// As in `64x56x56x128-k128-3x3-s2-nhwc`: x, K and the filter; any stride, dilation, groups and unusual padding;
    /// and the layout.
    pub fn name(&self) -> String {
        let Convolution { filter: [rows, cols], stride, dilation, padding, groups, layout, .. } = self.convolution;
        let [n, h, w, c] = self.x;
        let mut name = format!("{n}x{h}x{w}x{c}-k{}-{rows}x{cols}", self.filters);
        for (letter, pair) in [('s', stride), ('d', dilation), ('g', [groups; 2])] {
            match pair {
                [1, 1] => {}
                [down, across] if down == across => name += &format!("-{letter}{down}"),
                [down, across] => name += &format!("-{letter}{down}x{across}"),
            }
        }
        match padding {
            _ if padding == usual_padding(&self.convolution).map(|side| [side; 2]) => {}
            [[0, 0], [0, 0]] => name += "-p0",
            [[top, bottom], [left, right]] => name += &format!("-p{top}.{bottom}.{left}.{right}"),
        }
        format!("{name}-{layout}")
    }

    /// The FLOP count, at two per multiply-add, padding included.
    pub fn flops(&self) -> f64 {
        let Convolution { filter: [rows, cols], groups, .. } = self.convolution;
        2.0 * elements(self.dy().unwrap_or_default()) * elements([rows, cols, self.x[3] / groups.max(1), 1])
    }

    /// The size of x and dy.
    pub fn input_bytes(&self) -> f64 {
        (elements(self.x) + elements(self.dy().unwrap_or_default())) * self.precision.dtype().bytes() as f64
    }

    /// Whether a variant has this case's types and layout.
    pub fn suits(&self, variant: &WgradVariant) -> bool {
        let dtype = self.precision.dtype();
        variant.inputs == (dtype, dtype)
            && variant.layout == self.convolution.layout
            && (variant.accumulation == self.precision.accumulation() || variant.tile.is_portable())
    }
}

fn elements(shape: [usize; 4]) -> f64 {
    shape.iter().map(|&size| size as f64).product()
}
