//! A tensor on the host, as a kernel's reference sees it.

use std::ops::{Deref, DerefMut, Index, IndexMut};
use std::vec::Vec;

/// One argument on the host. A number is an array of one value, and a struct an array of its 32-bit halves.
#[doc(hidden)]
pub type Hosted = Option<Array>;

/// A tensor's values as `f64`, in row-major order. It dereferences to a slice of them all.
///
/// Its *rows* run over all axes but the last, and `array[[row, col]]` is one element.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    shape: Vec<usize>,
    values: Vec<f64>,
}

impl Array {
    /// An array of `values`, in row-major order.
    ///
    /// # Panics
    ///
    /// If they do not fill `shape`.
    #[track_caller]
    pub fn new(shape: &[usize], values: Vec<f64>) -> Self {
        assert_eq!(shape.iter().product::<usize>(), values.len(), "the values must fill a shape of {shape:?}");
        Self { shape: shape.to_vec(), values }
    }
    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of rows.
    pub fn height(&self) -> usize {
        self.shape.iter().rev().skip(1).product()
    }

    /// The length of a row.
    pub fn width(&self) -> usize {
        self.shape.last().copied().unwrap_or(1)
    }

    /// One row.
    pub fn row(&self, row: usize) -> &[f64] {
        &self.values[row * self.width()..][..self.width()]
    }

    /// One row, to change.
    pub fn row_mut(&mut self, row: usize) -> &mut [f64] {
        let width = self.width();
        &mut self.values[row * width..][..width]
    }

    /// Sets every element to `value(row, col)`.
    pub fn set_each(&mut self, mut value: impl FnMut(usize, usize) -> f64) {
        let width = self.width();
        self.values.iter_mut().enumerate().for_each(|(index, element)| *element = value(index / width, index % width));
    }

    /// Sets every row to the values that `values(row)` yields.
    ///
    /// # Panics
    ///
    /// If they are not exactly a row's length.
    #[track_caller]
    pub fn set_rows<I: IntoIterator<Item = f64>>(&mut self, mut values: impl FnMut(usize) -> I) {
        for row in 0..self.height() {
            let given: Vec<f64> = values(row).into_iter().collect();
            assert_eq!(given.len(), self.width(), "the reference gave row {row} the wrong number of values");
            self.row_mut(row).copy_from_slice(&given);
        }
    }

    #[track_caller]
    fn flat(&self, [row, col]: [usize; 2]) -> usize {
        assert!(row < self.height() && col < self.width(), "[{row}, {col}] is outside a shape of {:?}", self.shape);
        row * self.width() + col
    }
}

impl Deref for Array {
    type Target = [f64];

    fn deref(&self) -> &[f64] {
        &self.values
    }
}

impl DerefMut for Array {
    fn deref_mut(&mut self) -> &mut [f64] {
        &mut self.values
    }
}

impl Index<usize> for Array {
    type Output = f64;

    fn index(&self, index: usize) -> &f64 {
        &self.values[index]
    }
}

impl IndexMut<usize> for Array {
    fn index_mut(&mut self, index: usize) -> &mut f64 {
        &mut self.values[index]
    }
}

impl Index<[usize; 2]> for Array {
    type Output = f64;

    #[track_caller]
    fn index(&self, index: [usize; 2]) -> &f64 {
        &self.values[self.flat(index)]
    }
}

impl IndexMut<[usize; 2]> for Array {
    #[track_caller]
    fn index_mut(&mut self, index: [usize; 2]) -> &mut f64 {
        let flat = self.flat(index);
        &mut self.values[flat]
    }
}
