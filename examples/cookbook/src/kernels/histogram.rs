use tilewright_dsl::prelude::*;

/// Bins of equal width.
#[derive(Clone, Copy, Parameter)]
pub struct Bins {
    /// Where the first bin starts.
    pub start: f32,
    /// The width of each.
    pub width: f32,
}

/// Adds to `counts` the number of values in each bin. The first and the last bin also take whatever lies beyond them.
#[kernel(for T in [bf16, f32])]
pub fn histogram<T: Float>(row: Row<8>, x: Matrix<T>, bins: Bins, counts: Atomics<u32>) {
    let [count] = counts.shape();
    let bin = ((row.load(x) - bins.start) / bins.width).cast::<u32>();
    row.atomic_add(counts, bin.minimum(count - 1), 1);
}
