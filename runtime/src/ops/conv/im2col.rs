//! Images as the A operand of a forward convolution.

use tilewright_dsl::Divisor;
use tilewright_dsl::tile::Im2colLayout;

use super::Convolution;
use super::images::Images;
use crate::ImageLayout;
use crate::device::Tensor;
use crate::error::{Error, Result};
use crate::launch::{ALIGN_BYTES, Addressing, IndirectMatrix, MAX_EXTENT, address};

/// A kernel counts offsets into the images in 32 bits, in units of 16 bytes.
const MAX_SPAN_BYTES: u64 = ALIGN_BYTES << 32;

/// A kernel has a bit for each row and each column of the filter, in one register.
const MAX_FILTER_SIDES: usize = 32;

impl<T> Tensor<T> {
    /// The im2col matrix \[N P Q, R S C\] of these NHWC images, where P and Q are the output's height and width.
    ///
    /// Times the transpose of weights \[K, R, S, C\], viewed as \[K, R S C\], it gives the convolution's NHWC output.
    /// A pixel's channels must be contiguous, and be a whole number of aligned 16-byte chunks. R + S is at most 32.
    pub fn im2col(&self, convolution: Convolution) -> Result<IndirectMatrix> {
        let Convolution { filter, stride, dilation, padding, groups, layout } = convolution;
        if groups != 1 || layout != ImageLayout::Nhwc {
            return Err(Error::shape(format!("im2col takes NHWC images in one group, not {convolution}")));
        }
        let [images, down, across, _] = convolution.output_shape(self.shape(), 1)?;
        let (sizes, chunk) = (self.shape(), (ALIGN_BYTES as usize / self.dtype().bytes()));
        let steps = Images::of(self.as_any(), layout).strides_bytes.map(|bytes| bytes as usize / self.dtype().bytes());
        let is_aligned = [sizes[3], steps[0], steps[1], steps[2]].iter().all(|count| count.is_multiple_of(chunk));
        let is_readable = is_aligned && steps[3] == 1 && self.address().is_multiple_of(ALIGN_BYTES);
        if !is_readable && !self.is_empty() {
            return Err(Error::shape(format!(
                "im2col needs each pixel's channels to be contiguous, 16-byte aligned and a multiple of {chunk}, and the \
                 images have shape {sizes:?} and strides {:?}; pad the channels with zeros",
                self.strides()
            )));
        }
        let shape = [[images, down, across], [filter[0], filter[1], sizes[3]]]
            .map(|factors| factors.into_iter().fold(1, usize::saturating_mul));
        if shape.iter().any(|&size| size > MAX_EXTENT) || self.span_bytes() > MAX_SPAN_BYTES {
            let what = format!("the im2col matrix of images of shape {sizes:?}");
            return Err(Error::TooLarge {
                what,
                limit: format!("{MAX_EXTENT} rows or columns, from 64 GiB of images"),
            });
        }
        if filter[0].saturating_add(filter[1]) > MAX_FILTER_SIDES {
            let limit = format!("a height and a width that add up to {MAX_FILTER_SIDES}");
            return Err(Error::TooLarge { what: format!("im2col with a filter of {filter:?}"), limit });
        }
        let narrowed = |pair: [usize; 2]| pair.map(|size| size as u32);
        let layout = Im2colLayout {
            source: address(self.as_any()),
            shape: narrowed(shape),
            image: narrowed([sizes[1], sizes[2]]),
            strides: [0, 1, 2].map(|axis| (steps[axis] / chunk) as u32),
            stride: narrowed(stride),
            dilation: narrowed(dilation),
            padding: narrowed(padding.map(|[before, _]| before)),
            output: narrowed([down, across]).map(Divisor::new),
            filter_width: Divisor::new(filter[1] as u32),
            chunks: Divisor::new((sizes[3] / chunk) as u32),
            filter_height: filter[0] as u32,
        };
        IndirectMatrix::new(self.as_any(), shape, Addressing::Patches(layout))
    }
}
