//! The sums of a weight gradient, straight from its definition. No index here is computed by the kernels' code.

use std::ops::Range;
use std::thread;

use crate::device::Tensor;
use crate::error::Result;
use crate::ops::conv::Convolution;
use crate::reference::bound::Format;
use crate::reference::sample;
use crate::reference::sums::{self, Lines, MULTIPLY_ADDS_A_THREAD};
use crate::{DType, rounding};

/// The pixels in one cache block, which stays cached while its channels are gathered one by one.
const BLOCK_PIXELS: usize = 1024;
/// The time to gather one value of x, in multiply-adds.
const GATHER_COST: f64 = 8.0;
/// Each thread has its own accumulators. This limit keeps them to 256 MiB in all.
const MAX_SUMS: usize = 1 << 24;

/// A tensor of four axes on the host, as it lay in the device's memory.
pub(super) struct Held {
    bytes: Vec<u8>,
    dtype: DType,
    least_normal: f64,
    shape: [usize; 4],
    strides: [usize; 4],
}

impl Held {
    /// Downloads `tensor`, with its axes permuted into the order `axes`.
    pub fn read(tensor: &Tensor, axes: [usize; 4]) -> Result<Self> {
        let [shape, strides] = [tensor.shape(), tensor.strides()].map(|list| axes.map(|axis| list[axis]));
        let (dtype, least_normal) = (tensor.dtype(), Format::of(tensor.dtype())?.least_normal);
        Ok(Self { bytes: tensor.read_span()?, dtype, least_normal, shape, strides })
    }

    fn offset(&self, at: [usize; 4]) -> usize {
        at.iter().zip(self.strides).map(|(index, stride)| index * stride).sum()
    }

    pub fn value(&self, at: [usize; 4]) -> f64 {
        let size = self.dtype.bytes();
        rounding::widen(self.dtype, rounding::word(&self.bytes[self.offset(at) * size..][..size]))
    }

    fn no_lines(&self) -> Lines {
        Lines { bytes: Vec::new(), count: 0, dtype: self.dtype, least_normal: self.least_normal, factors: None }
    }

    /// Appends to `lines` a line for each channel: its values at the offsets `pixels`, or zero for padding (`None`).
    fn gather(&self, pixels: &[Option<usize>], channels: &[usize], lines: &mut Lines) {
        fn pick<const SIZE: usize>(from: &[u8], pixels: &[Option<usize>], first: usize, to: &mut Vec<u8>) {
            let elements = from.as_chunks::<SIZE>().0;
            to.extend(pixels.iter().flat_map(|pixel| pixel.map_or([0; SIZE], |at| elements[first + at])));
        }
        let pick = match self.dtype.bytes() {
            1 => pick::<1>,
            2 => pick::<2>,
            _ => pick::<4>,
        };
        channels.iter().for_each(|&channel| pick(&self.bytes, pixels, channel * self.strides[3], &mut lines.bytes));
        lines.count += channels.len();
    }

    fn is_finite(&self, channel: usize) -> bool {
        let [images, rows, cols, _] = self.shape;
        (0..images).all(|n| (0..rows).all(|h| (0..cols).all(|w| self.value([n, h, w, channel]).is_finite())))
    }
}

/// The sampled filters and channels of one group.
struct Group {
    /// Indices into all of dy's channels.
    filters: Vec<usize>,
    /// Indices into all of x's channels.
    channels: Vec<usize>,
}

/// x and dy, with their axes in the order N, H, W, C, and the sampled groups and taps of their gradient.
struct Direct {
    x: Held,
    dy: Held,
    convolution: Convolution,
    groups: Vec<Group>,
    taps: Vec<[usize; 2]>,
}

impl Direct {
    /// The row or column of x under `tap` for the row or column `output` of dy, or `None` in the padding.
    fn source(&self, axis: usize, output: usize, tap: usize) -> Option<usize> {
        let Convolution { stride, dilation, padding, .. } = self.convolution;
        let padded = output * stride[axis] + tap * dilation[axis];
        padded.checked_sub(padding[axis][0]).filter(|&index| index < self.x.shape[1 + axis])
    }

    /// Adds the terms of these pixels of dy.
    fn add(&self, pixels: Range<usize>, sums: &mut [[f64; 2]], threads: usize) {
        let [_, rows, cols, _] = self.dy.shape;
        let pixels: Vec<_> = pixels.map(|index| [index / cols / rows, index / cols % rows, index % cols]).collect();
        let of_dy: Vec<_> = pixels.iter().map(|&[n, p, q]| Some(self.dy.offset([n, p, q, 0]))).collect();
        let under = |&[r, s]: &[usize; 2]| -> Vec<_> {
            let offset =
                |[n, p, q]: [usize; 3]| Some(self.x.offset([n, self.source(0, p, r)?, self.source(1, q, s)?, 0]));
            pixels.iter().copied().map(offset).collect()
        };
        let (of_x, each): (Vec<_>, _) = (self.taps.iter().map(under).collect(), sums.len() / self.groups.len());
        for (group, sums) in self.groups.iter().zip(sums.chunks_mut(each)) {
            let (mut dy, mut x) = (self.dy.no_lines(), self.x.no_lines());
            self.dy.gather(&of_dy, &group.filters, &mut dy);
            of_x.iter().for_each(|pixels| self.x.gather(pixels, &group.channels, &mut x));
            add_to(sums, sums::cross(&dy, &x, pixels.len(), threads));
        }
    }

    /// For each group, filter, tap and channel: the sum of products, and that of their magnitudes.
    fn sums(&self, pixels: usize) -> Vec<[f64; 2]> {
        let count = self.groups.iter().map(|it| it.filters.len() * self.taps.len() * it.channels.len()).sum::<usize>();
        let (blocks, cores) = (pixels.div_ceil(BLOCK_PIXELS), sums::cores());
        let threads = cores.min(blocks).min(MAX_SUMS / count).min(count * pixels / MULTIPLY_ADDS_A_THREAD).max(1);
        let share = |thread: usize| {
            let mut sums = vec![[0.0; 2]; count];
            for first in (thread..blocks).step_by(threads).map(|block| block * BLOCK_PIXELS) {
                self.add(first..pixels.min(first + BLOCK_PIXELS), &mut sums, cores / threads);
            }
            sums
        };
        thread::scope(|scope| {
            let others: Vec<_> = (1..threads).map(|thread| scope.spawn(move || share(thread))).collect();
            let mut sums = share(0);
            others.into_iter().for_each(|other| add_to(&mut sums, other.join().expect("summing does not panic")));
            sums
        })
    }
}

fn add_to(sums: &mut [[f64; 2]], more: Vec<[f64; 2]>) {
    sums.as_flattened_mut().iter_mut().zip(more.as_flattened()).for_each(|(sum, term)| *sum += term);
}

/// Some or all elements of a gradient, with their sums.
pub(super) struct Sample {
    direct: Direct,
    sums: Vec<[f64; 2]>,
}

impl Sample {
    /// The shapes must suit the convolution, and the gradient must not be empty.
    pub fn take([x, dy]: [&Tensor; 2], convolution: Convolution, budget: u64) -> Result<Self> {
        let axes = convolution.layout.to_nhwc([0, 1, 2, 3]);
        let (x, dy, Convolution { filter, groups, .. }) = (Held::read(x, axes)?, Held::read(dy, axes)?, convolution);
        let (pixels, each) = (dy.shape[..3].iter().product::<usize>(), [&dy, &x].map(|it| it.shape[3] / groups));
        let cost = |[rows, cols, groups, filters, channels]: [f64; 5]| {
            groups * filters.max(GATHER_COST) * rows * cols * channels * pixels.max(sample::MIN_K) as f64
        };
        let [rows, cols, groups, filters, channels] =
            sample::thin([filter[0], filter[1], groups, each[0], each[1]], cost, budget);
        let group = |group: usize| Group {
            filters: filters.iter().map(|filter| group * each[0] + filter).collect(),
            channels: channels.iter().map(|channel| group * each[1] + channel).collect(),
        };
        let taps = rows.iter().flat_map(|&r| cols.iter().map(move |&s| [r, s])).collect();
        let direct = Direct { x, dy, convolution, groups: groups.into_iter().map(group).collect(), taps };
        Ok(Self { sums: direct.sums(pixels), direct })
    }

    /// Each sampled element's index in dW, its sums of products and of magnitudes, and its channel of x.
    pub fn elements(&self) -> impl Iterator<Item = ([usize; 4], [f64; 2], usize)> {
        let Direct { x, convolution, groups, taps, .. } = &self.direct;
        let each = x.shape[3] / convolution.groups;
        let lines = groups.iter().flat_map(|group| group.filters.iter().map(move |&k| (k, &group.channels)));
        let lines = lines.flat_map(|(k, channels)| taps.iter().map(move |&[r, s]| ([k, r, s], channels)));
        let places =
            lines.flat_map(move |([k, r, s], channels)| channels.iter().map(move |&c| ([k, r, s, c % each], c)));
        places.zip(&self.sums).map(|((at, channel), &sums)| (at, sums, channel))
    }

    /// Whether every value in this channel of x is finite.
    pub fn is_finite(&self, channel: usize) -> bool {
        self.direct.x.is_finite(channel)
    }
}
