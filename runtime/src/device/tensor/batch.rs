//! Tensors as batches of matrices. Axes are matched from the last, and a missing one has size 1.

use super::Tensor;

impl<T> Tensor<T> {
    /// The batch size, rows and columns.
    #[inline]
    #[doc(hidden)]
    pub fn extents(&self) -> [usize; 3] {
        match *self.shape() {
            [rows, cols] => [1, rows, cols],
            [.., planes, rows, cols] => [planes, rows, cols],
            [cols] => [1, 1, cols],
            [] => [1; 3],
        }
    }

    /// The batch, row and column strides, with 0 for an axis of size 1 so that it broadcasts.
    #[inline]
    pub(crate) fn steps(&self) -> [usize; 3] {
        let (strides, extents) = (self.axis_strides(), self.extents());
        [0, 1, 2].map(|axis| if extents[axis] == 1 { 0 } else { strides[axis] })
    }

    /// The batch, row and column strides, unchanged even for an axis of size 1. A missing axis has stride 0.
    #[inline]
    #[doc(hidden)]
    pub fn axis_strides(&self) -> [usize; 3] {
        match *self.strides() {
            [rows, cols] => [0, rows, cols],
            [.., planes, rows, cols] => [planes, rows, cols],
            [cols] => [0, 0, cols],
            [] => [0; 3],
        }
    }

    /// The number of distinct matrices in the batch: 1 if the batch stride is 0.
    #[inline]
    pub(crate) fn distinct_planes(&self) -> usize {
        if self.axis_strides()[0] == 0 { self.extents()[0].min(1) } else { self.extents()[0] }
    }

    /// The matrix at batch index `plane`. A batch of one matrix broadcasts to any index.
    pub(crate) fn plane(&self, plane: usize) -> crate::Result<Self> {
        let ([_, rows, cols], [_, row_stride, col_stride]) = (self.extents(), self.axis_strides());
        self.as_strided([rows, cols], [row_stride, col_stride], plane * self.steps()[0])
    }
}
