//! Shapes and strides, and the arithmetic on them.

use crate::error::{Error, Result};

const MAX_RANK: usize = 5;

/// Where a tensor's elements lie, counted in elements from its first. Its length and span fit in a `usize`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    rank: usize,
    shape: [usize; MAX_RANK],
    strides: [usize; MAX_RANK],
}

/// The number of elements, or `u128::MAX` if there are more.
pub(super) fn count(shape: &[usize]) -> u128 {
    shape.iter().fold(1, |count, &size| count.saturating_mul(size as u128))
}

impl Layout {
    pub fn new(shape: &[usize], strides: &[usize]) -> Result<Self> {
        let rank = check_rank(shape)?;
        if strides.len() != rank {
            return Err(Error::shape(format!("shape {shape:?} takes {rank} strides, not {strides:?}")));
        }
        let reach = |(&size, &stride): (&usize, &usize)| size.saturating_sub(1) as u128 * stride as u128;
        let span = shape.iter().zip(strides).map(reach).fold(1, u128::saturating_add);
        if count(shape) != 0 && count(shape).max(span) > isize::MAX as u128 {
            return Err(Error::shape(format!("shape {shape:?} with strides {strides:?} is too large to address")));
        }
        let mut layout = Self { rank, shape: [1; MAX_RANK], strides: [0; MAX_RANK] };
        layout.shape[..rank].copy_from_slice(shape);
        layout.strides[..rank].copy_from_slice(strides);
        Ok(layout)
    }

    pub fn row_major(shape: &[usize]) -> Result<Self> {
        let rank = check_rank(shape)?;
        let mut strides = [1usize; MAX_RANK];
        for axis in (1..rank).rev() {
            strides[axis - 1] = strides[axis].saturating_mul(shape[axis].max(1));
        }
        Self::new(shape, &strides[..rank])
    }

    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape[..self.rank]
    }

    #[inline]
    pub fn strides(&self) -> &[usize] {
        &self.strides[..self.rank]
    }

    #[inline]
    pub fn len(&self) -> usize {
        // The product can overflow only if some axis has size 0, in which case the wrapped result is still 0.
        self.shape.iter().fold(1, |count, &size| count.wrapping_mul(size))
    }

    /// The number of elements from the first to the last, gaps included.
    #[inline]
    pub fn span(&self) -> usize {
        match self.len() {
            0 => 0,
            _ => 1 + self.shape.iter().zip(self.strides).map(|(size, stride)| (size - 1) * stride).sum::<usize>(),
        }
    }

    pub fn is_row_major(&self) -> bool {
        self.runs().1 >= self.len()
    }

    pub fn transposed(mut self) -> Self {
        if let Some(rows) = self.rank.checked_sub(2) {
            self.shape.swap(rows, rows + 1);
            self.strides.swap(rows, rows + 1);
        }
        self
    }

    pub fn shortened(mut self, axis: usize, size: usize) -> Self {
        self.shape[axis] = size;
        self
    }

    /// How many leading axes step between contiguous runs, and the length of a run.
    fn runs(&self) -> (usize, usize) {
        let (mut outer, mut run) = (self.rank, 1usize);
        while outer > 0 && (self.shape[outer - 1] == 1 || self.strides[outer - 1] == run) {
            outer -= 1;
            run = run.saturating_mul(self.shape[outer]);
        }
        (outer, run)
    }

    /// The length of the contiguous runs that the elements form, and each run's offset, in row-major order.
    pub fn run_offsets(self) -> (usize, impl Iterator<Item = usize>) {
        let (outer, run) = self.runs();
        let (mut index, mut next) = ([0; MAX_RANK], 0);
        let offsets = (0..self.len() / run.max(1)).map(move |_| {
            let offset = next;
            for axis in (0..outer).rev() {
                if index[axis] + 1 < self.shape[axis] {
                    index[axis] += 1;
                    next += self.strides[axis];
                    break;
                }
                next -= index[axis] * self.strides[axis];
                index[axis] = 0;
            }
            offset
        });
        (run, offsets)
    }
}

fn check_rank(shape: &[usize]) -> Result<usize> {
    match shape.len() {
        rank @ ..=MAX_RANK => Ok(rank),
        rank => Err(Error::shape(format!("shape {shape:?} has {rank} axes, and a tensor has at most {MAX_RANK}"))),
    }
}
