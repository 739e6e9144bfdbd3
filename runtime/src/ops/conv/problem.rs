//! Everything that the selector knows about a weight gradient. Pairs are `[W, H]` or `[x, dy]`.

use tilewright_dsl::tile::conv::SLOT_CHANNELS;

use super::ConvWgrad;
use super::images::{Access, Images, NATIVE};
use crate::select::Requirements;
use crate::{Accumulation, DType, ImageLayout};

/// A convolution's sizes. None is 0, and a stride or a dilation that makes no difference is 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub images: u32,
    pub input: [u32; 2],
    pub output: [u32; 2],
    pub channels: [u32; 2],
    pub groups: u32,
    pub filter: [u32; 2],
    pub stride: [u32; 2],
    pub dilation: [u32; 2],
    /// The padding on the left and at the top.
    pub padding: [u32; 2],
}

impl Shape {
    /// The channels in one group of x, and of dy.
    pub fn group(&self) -> [u32; 2] {
        self.channels.map(|channels| channels / self.groups)
    }

    /// N, H, W and C of x (operand 0) or dy (operand 1).
    pub fn sizes(&self, operand: usize) -> [usize; 4] {
        let [width, height] = [self.input, self.output][operand];
        [self.images, height, width, self.channels[operand]].map(|size| size as usize)
    }

    pub fn pixels(&self) -> f64 {
        f64::from(self.images) * f64::from(self.output[0]) * f64::from(self.output[1])
    }

    /// The number of pixel offsets within one stride that some tap reads, along W and H.
    pub fn phases(&self) -> [u32; 2] {
        [0, 1].map(|axis| self.stride[axis].min(self.filter[axis]))
    }

    /// The equivalent convolution of stride 1 over a space-to-depth copy of x, with each stride's pixels as channels.
    ///
    /// Returns `None` unless x has too few channels to fill a 16-channel slot, as in a network's first layer.
    pub fn folded(&self) -> Option<Self> {
        let phases = self.phases().map(u64::from).iter().product::<u64>();
        let suits = self.groups == 1 && self.dilation == [1; 2] && self.channels[0] < SLOT_CHANNELS;
        (suits && (2..=4096).contains(&phases)).then(|| {
            let filter = [0, 1].map(|axis| self.filter[axis].div_ceil(self.stride[axis]));
            let input = [0, 1].map(|axis| self.output[axis] + filter[axis] - 1);
            let channels = [self.channels[0] * phases as u32, self.channels[1]];
            Self { input, channels, filter, stride: [1; 2], padding: [0; 2], ..*self }
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Problem {
    pub shape: Shape,
    pub inputs: (DType, DType),
    pub output: DType,
    pub accumulation: Accumulation,
    /// Whether TMA can read each operand as NHWC, and as CHWN.
    pub access: [[Access; 2]; 2],
    /// The caller's limit on the number of K-splits.
    pub split: Option<u32>,
    /// Whether only `sm_80` variants will do.
    pub portable: bool,
}

impl Problem {
    pub(super) fn requirements(&self) -> Requirements {
        let Self { inputs, accumulation, portable, .. } = *self;
        Requirements {
            is_chosen: false,
            inputs,
            accumulation,
            groups: None,
            weights: None,
            blocks: None,
            gather: None,
            fuses: false,
            portable,
        }
    }

    pub fn access(&self, operand: usize, layout: ImageLayout) -> Access {
        self.access[operand][usize::from(layout != NATIVE[0])]
    }
}

impl ConvWgrad<'_> {
    /// x and dy, flattened if the convolution is pointwise. The caller must have checked the arguments.
    pub(super) fn images(&self) -> [Images; 2] {
        let convolution = &self.convolution;
        let both = [self.x, self.dy].map(|tensor| Images::of(tensor, convolution.layout));
        let is_pointwise =
            (convolution.filter, convolution.stride, convolution.padding) == ([1; 2], [1; 2], [[0; 2]; 2]);
        if is_pointwise && !self.sums_nothing() { Images::flattened(both) } else { both }
    }

    pub(crate) fn sums_nothing(&self) -> bool {
        self.x.is_empty() || self.dy.is_empty()
    }

    pub(super) fn problem(&self, output: DType) -> Problem {
        let (both, convolution) = (self.images(), &self.convolution);
        let pair = |[down, across]: [usize; 2]| [across as u32, down as u32];
        let [x, dy] = both.map(|images| images.sizes.map(|size| size.max(1)));
        let (filter, outputs) = (convolution.filter, [dy[1], dy[2]]);
        let if_used =
            |steps: [usize; 2], counts: [usize; 2]| [0, 1].map(|axis| if counts[axis] > 1 { steps[axis] } else { 1 });
        let groups = if self.sums_nothing() && both.iter().any(|it| it.sizes[3] == 0) { 1 } else { convolution.groups };
        let shape = Shape {
            images: x[0] as u32,
            input: pair([x[1], x[2]]),
            output: pair(outputs),
            channels: [x[3] as u32, dy[3] as u32],
            groups: groups as u32,
            filter: pair(filter),
            stride: pair(if_used(convolution.stride, outputs)),
            dilation: pair(if_used(convolution.dilation, filter)),
            padding: pair(convolution.padding.map(|[before, _]| before)),
        };
        let (inputs, Self { accumulation, split, portable, .. }) = ((self.x.dtype(), self.dy.dtype()), *self);
        let access = both.map(|images| NATIVE.map(|layout| images.access(layout)));
        Problem { shape, inputs, output, accumulation, access, split, portable }
    }
}
