//! How a file lays a tensor out.

use super::encoding::Encoding;

/// How and where a file holds a tensor. It has been checked against the file's length.
pub struct Header {
    pub encoding: Encoding,
    pub big_endian: bool,
    pub column_major: bool,
    pub shape: Vec<usize>,
    /// The byte offset of the first element, from the start of the file or of its entry in an archive.
    pub offset: u64,
}

impl Header {
    pub fn count(&self) -> usize {
        // The file holds every element, so the product overflows only if some axis is 0, and then still wraps to 0.
        self.shape.iter().fold(1, |count: usize, &size| count.wrapping_mul(size))
    }

    /// The strides of the elements as they are stored.
    pub fn strides(&self) -> Vec<usize> {
        let stride = |axis: usize| {
            let faster = if self.column_major { &self.shape[..axis] } else { &self.shape[axis + 1..] };
            faster.iter().fold(1, |stride: usize, &size| stride.saturating_mul(size))
        };
        (0..self.shape.len()).map(stride).collect()
    }

    /// For each element in row-major order, its index among the elements as they are stored.
    pub fn stored_indices(&self) -> impl Iterator<Item = usize> {
        let strides = self.strides();
        let stored = move |position| sum_over_axes(&self.shape, false, position, |axis, index| index * strides[axis]);
        (0..self.count()).map(stored)
    }
}

/// Sums `term(axis, index)` over the axes of the element at `position` in an array of this shape and order.
pub fn sum_over_axes(
    shape: &[usize],
    column_major: bool,
    mut position: usize,
    term: impl Fn(usize, usize) -> usize,
) -> usize {
    let mut sum = 0;
    for step in 0..shape.len() {
        let axis = if column_major { step } else { shape.len() - 1 - step };
        sum += term(axis, position % shape[axis]);
        position /= shape[axis];
    }
    sum
}
