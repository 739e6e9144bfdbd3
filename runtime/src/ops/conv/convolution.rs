//! A convolution's parameters, and the shapes that follow from them.

use std::fmt;

use crate::ImageLayout;
use crate::error::{Error, Result};

/// The limit of every size, padding included. TMA's coordinates are signed 32-bit numbers.
pub(super) const MAX_SIZE: usize = 1 << 30;

/// A 2-D convolution, or strictly a cross-correlation, as in PyTorch. Pairs are along H and then W.
///
/// ```
/// let convolution = tilewright::Convolution::new([3, 3]).stride([2, 2]).padding([1, 1]);
/// assert_eq!(convolution.output_shape(&[8, 56, 56, 64], 128)?, [8, 28, 28, 128]);
/// # Ok::<(), tilewright::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Convolution {
    /// The filter's height R and width S.
    pub filter: [usize; 2],
    /// The pixels of x from one output to the next.
    pub stride: [usize; 2],
    /// The pixels of x from one tap to the next.
    pub dilation: [usize; 2],
    /// The zeros above and below x, and to its left and right.
    pub padding: [[usize; 2]; 2],
    /// The number of groups. Each group of x's channels is convolved only into the same group of y's.
    pub groups: usize,
    /// The order of the axes of x and dy.
    pub layout: ImageLayout,
}

impl Convolution {
    /// A convolution with a stride and a dilation of 1, no padding, one group, and the NHWC layout.
    pub fn new(filter: [usize; 2]) -> Self {
        Self { filter, stride: [1; 2], dilation: [1; 2], padding: [[0; 2]; 2], groups: 1, layout: ImageLayout::Nhwc }
    }

    /// Sets the stride.
    #[must_use]
    pub fn stride(self, stride: [usize; 2]) -> Self {
        Self { stride, ..self }
    }

    /// Sets the dilation.
    #[must_use]
    pub fn dilation(self, dilation: [usize; 2]) -> Self {
        Self { dilation, ..self }
    }

    /// Pads both ends of each axis alike.
    #[must_use]
    pub fn padding(self, padding: [usize; 2]) -> Self {
        self.uneven_padding(padding.map(|side| [side; 2]))
    }

    /// Pads by `[[top, bottom], [left, right]]`.
    #[must_use]
    pub fn uneven_padding(self, padding: [[usize; 2]; 2]) -> Self {
        Self { padding, ..self }
    }

    /// Sets the number of groups. With one for each channel of x, the convolution is depthwise.
    #[must_use]
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// Sets the order of the axes of x and dy.
    #[must_use]
    pub fn layout(self, layout: ImageLayout) -> Self {
        Self { layout, ..self }
    }

    /// The shape that y, and so dy, has for an x of this shape. Both are in the layout's order.
    pub fn output_shape(&self, x: &[usize], filters: usize) -> Result<[usize; 4]> {
        let [images, height, width, channels] = self.sizes("x", x)?;
        let pairs = [("filter", self.filter), ("stride", self.stride), ("dilation", self.dilation)];
        if let Some((name, pair)) = pairs.into_iter().find(|(_, pair)| pair.contains(&0)) {
            return Err(Error::shape(format!("a convolution's {name} is at least 1 along each axis, not {pair:?}")));
        }
        let groups = self.groups;
        if groups == 0 {
            return Err(Error::shape("a convolution's number of groups is at least 1, not 0".to_owned()));
        }
        for (name, count) in [("x", channels), ("dy", filters)] {
            if !count.is_multiple_of(groups) {
                return Err(Error::shape(format!(
                    "{groups} groups cannot share the {count} channels of {name} evenly"
                )));
            }
        }
        Ok(self.layout.arrange([images, self.outputs(0, height)?, self.outputs(1, width)?, filters]))
    }

    /// The shape of dW, `[K, R, S, C / groups]`, or an error if the shapes of x and dy do not match.
    pub fn gradient_shape(&self, x: &[usize], dy: &[usize]) -> Result<[usize; 4]> {
        let (channels, filters) = (self.sizes("x", x)?[3], self.sizes("dy", dy)?[3]);
        let expected = self.output_shape(x, filters)?;
        if expected != dy {
            return Err(Error::shape(format!(
                "dy must be {expected:?} for an x of {x:?} under {self}, but it is {dy:?}"
            )));
        }
        Ok([filters, self.filter[0], self.filter[1], channels / self.groups])
    }

    /// Checks `shape`, and reorders it from the convolution's layout to N, H, W and C.
    fn sizes(&self, name: &str, shape: &[usize]) -> Result<[usize; 4]> {
        let wrong = |_| Error::shape(format!("{name} must have the 4 axes of {}, but it is {shape:?}", self.layout));
        let sizes: [usize; 4] = shape.try_into().map_err(wrong)?;
        if sizes.iter().any(|&size| size > MAX_SIZE) {
            return Err(too_large(format!("{name} of {shape:?}")));
        }
        Ok(self.layout.to_nhwc(sizes))
    }

    fn outputs(&self, axis: usize, size: usize) -> Result<usize> {
        let (unit, [before, after]) = (["rows", "columns"][axis], self.padding[axis].map(|side| side as u128));
        let padded = size as u128 + before + after;
        let reach = (self.filter[axis] as u128 - 1) * self.dilation[axis] as u128 + 1;
        if padded > MAX_SIZE as u128 {
            return Err(too_large(format!("an x of {padded} {unit} with its padding")));
        }
        if reach > padded {
            return Err(Error::shape(format!(
                "the filter reaches over {reach} {unit}, but x has only {padded} with its padding, so dy would have none"
            )));
        }
        Ok((padded - reach) as usize / self.stride[axis] + 1)
    }
}

fn too_large(what: String) -> Error {
    Error::TooLarge { what, limit: "2^30 along each axis of a convolution".to_owned() }
}

/// Formats the filter, the layout, and every other setting that differs from [`Convolution::new`].
impl fmt::Display for Convolution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a {}x{} filter", self.filter[0], self.filter[1])?;
        for (name, [down, across]) in [("stride", self.stride), ("dilation", self.dilation)] {
            if [down, across] != [1; 2] {
                write!(f, ", {name} {down}x{across}")?;
            }
        }
        match self.padding {
            [[0, 0], [0, 0]] => {}
            [[top, bottom], [left, right]] if (top, left) == (bottom, right) => write!(f, ", padding {top}x{left}")?,
            [[top, bottom], [left, right]] => write!(f, ", padding {top}+{bottom}x{left}+{right}")?,
        }
        if self.groups != 1 {
            write!(f, ", {} groups", self.groups)?;
        }
        write!(f, ", {}", self.layout)
    }
}
