//! Quantised weights as a kernel parameter.

use tilewright_dsl::tile::weights::{Slab, WeightMatrix};

use crate::device::Tensor;

/// The number of 64 x 64 slabs along N, and along the padded K, for `rows` x `cols` quantised weights.
pub(crate) fn slab_counts(rows: usize, cols: usize) -> [usize; 2] {
    let side = Slab::SIDE as usize;
    [rows.div_ceil(side).max(1), cols.max(1).next_multiple_of(Slab::PADDED_K as usize) / side]
}

/// The kernel parameter for quantised weights. `outline` has their address, batch stride and \[K, N\] shape.
pub(super) fn matrix_of(outline: &Tensor) -> WeightMatrix {
    let [_, cols, rows] = outline.extents();
    let [bands, slabs] = slab_counts(rows, cols).map(|count| count as u32);
    WeightMatrix { address: outline.address(), plane_bytes: outline.steps()[0] as u64, slabs, last_band: bands - 1 }
}
