//! Draws gathered and im2col operands.

use tilewright_dsl::Array;

use super::Failure;
use super::guarded::{BLANK, Guarded, Maker, Placement, Role, Spacing};
use super::values::{Pattern, Values};
use crate::device::Tensor;
use crate::launch::IndirectMatrix;
use crate::{Convolution, DType, rounding};

/// A matrix to gather from, and the indices that turn it into a given one.
pub(super) struct Shuffled {
    pub source: Guarded,
    pub indices: Tensor<i32>,
}

impl Shuffled {
    /// Scatters the rows of the matrix of `words` among rows of NaN. Rows from `used` on get an index that must never be
    /// followed. Some rows are first zeroed or repeated in `words`, and get a negative or a repeated index.
    pub fn new(
        maker: &Maker<'_>,
        (dtype, [rows, cols], spacing): (DType, [usize; 2], Spacing),
        words: &mut [u64],
        used: usize,
        values: &mut Values,
    ) -> Result<Self, Failure> {
        let height = rows + 1 + values.below(5);
        let mut indices: Vec<_> = values.permutation(height).into_iter().take(rows).map(|row| row as i32).collect();
        let mut source = vec![BLANK; height * cols];
        for row in 0..used {
            match values.below(8) {
                0 => {
                    indices[row] = -1 - values.below(3) as i32;
                    words[row * cols..][..cols].fill(0);
                }
                1 if row > 0 => {
                    indices[row] = indices[row - 1];
                    words.copy_within((row - 1) * cols..row * cols, row * cols);
                }
                _ => source[indices[row] as usize * cols..][..cols].copy_from_slice(&words[row * cols..][..cols]),
            }
        }
        indices[used..].fill(i32::MAX);
        let layout = (dtype, [height, cols], Placement { spacing, ..Placement::DENSE });
        let source = maker.make(("the matrix to gather from", Role::Read), layout, source)?;
        Ok(Self { source, indices: maker.device.upload(&indices, [rows])? })
    }

    /// As [`new`](Self::new), from a matrix on the device. Also returns the words of the matrix that the indices give.
    pub fn of(
        maker: &Maker<'_>,
        (matrix, spacing): (&Tensor, Spacing),
        used: usize,
        values: &mut Values,
    ) -> Result<(Self, Vec<u64>), Failure> {
        let ([_, rows, cols], dtype) = (matrix.extents(), matrix.dtype());
        let mut words: Vec<_> = matrix.to_bytes()?.chunks(dtype.bytes()).map(rounding::word).collect();
        Ok((Self::new(maker, (dtype, [rows, cols], spacing), &mut words, used, values)?, words))
    }
}

/// A gathered matrix of small integers with this many rows and columns, on the device and on the host.
pub(super) fn gathered(
    maker: &Maker<'_>,
    dtype: DType,
    shape: [usize; 2],
    values: &mut Values,
) -> Result<(IndirectMatrix, Array), Failure> {
    let mut words = values.floats(dtype, Pattern::Integers, shape[0] * shape[1]);
    let layout = (dtype, shape, Spacing::Aligned { extra_chunks: 1 });
    let Shuffled { source, indices } = Shuffled::new(maker, layout, &mut words, shape[0], values)?;
    let exact = words.iter().map(|&word| rounding::widen(dtype, word)).collect();
    Ok((source.matrix.gather_rows(&indices)?, Array::new(&shape, exact)))
}

/// A convolution, and the shape of its NHWC images.
#[derive(Clone, Copy, Debug)]
pub(super) struct Patches {
    pub convolution: Convolution,
    images: [usize; 4],
    output: [usize; 2],
}

impl Patches {
    /// Draws a filter, a stride, a dilation and a padding, and images that give `pixels` output pixels in all.
    pub fn draw(dtype: DType, pixels: usize, values: &mut Values) -> Self {
        let mut factor = |number: usize| {
            let factors: Vec<_> = (1..=number.max(1)).filter(|factor| number.is_multiple_of(*factor)).collect();
            factors[values.below(factors.len())]
        };
        let across = factor(pixels);
        let output = [factor(pixels / across), across];
        let [filter, stride, dilation] = [4, 3, 2].map(|most| [(); 2].map(|()| 1 + values.below(most)));
        let (mut padding, mut sides) = ([[0; 2]; 2], [0; 2]);
        for axis in 0..2 {
            let reach = (filter[axis] - 1) * dilation[axis] + 1;
            sides[axis] = (output[axis] - 1) * stride[axis] + reach + values.below(stride[axis]);
            for side in &mut padding[axis] {
                *side = values.below(sides[axis].min(4));
                sides[axis] -= *side;
            }
        }
        let channels = [1, 3, 8, 9][values.below(4)] * 16 / dtype.bytes();
        let convolution = Convolution::new(filter).stride(stride).dilation(dilation).uneven_padding(padding);
        Self { convolution, images: [pixels / (output[0] * output[1]), sides[0], sides[1], channels], output }
    }

    /// The columns of the im2col matrix.
    pub fn depth(&self) -> usize {
        self.convolution.filter.iter().product::<usize>() * self.images[3]
    }

    /// The im2col matrix of images of small integers, on the device and on the host.
    pub fn make(
        &self,
        maker: &Maker<'_>,
        dtype: DType,
        values: &mut Values,
    ) -> Result<(IndirectMatrix, Array), Failure> {
        let (Convolution { filter, stride, dilation, padding, .. }, [count, height, width, channels]) =
            (self.convolution, self.images);
        let pitch = channels + values.below(2) * 16 / dtype.bytes();
        let strides = [(height * width + 1) * pitch, width * pitch, pitch, 1];
        let words = values.floats(dtype, Pattern::Integers, self.images.iter().product());
        let images = maker.make_strided(("the images", Role::Read), dtype, (&self.images, &strides, 0), words)?;
        let ([down, across], pixels) = (self.output, images.initial_values());
        let shape = [count * down * across, self.depth()];
        let mut exact = Array::new(&shape, vec![0.0; shape[0] * shape[1]]);
        exact.set_each(|row, col| {
            let (at, tap) =
                ([row / across % down, row % across], [col / channels / filter[1], col / channels % filter[1]]);
            let [y, x] = [0, 1]
                .map(|axis| (at[axis] * stride[axis] + tap[axis] * dilation[axis]).wrapping_sub(padding[axis][0]));
            let pixel = || (row / (down * across) * height + y) * width + x;
            if y < height && x < width { pixels[pixel() * channels + col % channels] } else { 0.0 }
        });
        Ok((images.matrix.im2col(self.convolution)?, exact))
    }
}
