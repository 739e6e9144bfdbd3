//! The cost of quantised-weight GEMMs. No survey times them: the rates were set to match the `q4` suite on an H200.

use tilewright_dsl::tile::weights::Slab;

use super::{FITTED, LIMITS, Rates, Workload};
use crate::WeightFormat;

/// The GEMM rates that the decoding rates below were chosen with. They are pinned, so that a refit cannot move them.
pub(super) const RATES: Rates = Rates {
    launch: 1.43,
    crowded_launch: 0.0,
    cluster_launch: 0.129,
    first_line: 0.0,
    tile: 0.0,
    issue: 0.0862,
    idle_gain: 0.0,
    load_latency: 0.846,
    store_element: 1.52e-7,
    store_column: 3.01e-3,
    straddled_store: 1.33,
    store_between: 1.0,
    staggered_store: 1.0,
    staged_element: 7.02e-5,
    staged_columns: 0.496,
    arrival: 0.864,
    partial_write: 9.81e-6,
    partial_trip: 0.212,
    partial_read: 6.77e-6,
    turn_write: 2.36,
    busy_fix_up: 2.15,
    cluster_fix_up: 1.49,
    cluster_trip: 0.129,
    cluster_byte: 5.94e-5,
    cluster_stage: 0.0,
    reduction: 2.0,
    reduced_byte: 2e-7,
    group_seek: 0.45,
    group_launch: 0.0,
    read_efficiency: 0.876,
    cluster_memory: 0.0,
    reread: 0.0,
    shared_read: 0.0,
    ..FITTED
};

/// The times to decode a slab, and to multiply it by a row of A, which hardly overlap. `ROUNDED` is for kernels that
/// round the scaled weights, and `EXACT` for those that scale each block's accumulator.
const ROUNDED: [f64; 2] = [0.062, 0.00124];
const EXACT: [f64; 2] = [0.05, 0.00195];
/// A guess at the time to multiply a slab by a row of A with `mma.sync`, in tall tiles.
const PORTABLE_ROW: f64 = 0.003;
/// The factor on a slab's time when a consumer takes two slabs along N, which share their loads of A.
const TWO_BANDS: f64 = 0.92;

/// The bytes of a weight on the device.
pub(super) fn slab_value_bytes(format: WeightFormat) -> f64 {
    f64::from(Slab::of(format.layout()).bytes()) / f64::from(Slab::SIDE * Slab::SIDE)
}

impl Workload<'_> {
    /// The fix-up's round trips per K-split: one for each 64 rows of weights that a consumer takes, and otherwise 1.
    pub(super) fn partial_trips(&self) -> f64 {
        if self.tile.weights.is_some() { f64::from(self.tile.cols / Slab::SIDE / self.tile.consumers) } else { 1.0 }
    }

    /// The [`Self::stage_limits`] of a tile that decodes quantised weights.
    pub(super) fn decoding_limits(&self) -> [f64; LIMITS.len()] {
        let (tile, bands) = (self.tile, self.tile.cols / Slab::SIDE);
        let [decode, row] = match (tile.is_portable(), self.promotes) {
            (true, _) => [EXACT[0], PORTABLE_ROW],
            (_, true) => EXACT,
            _ => ROUNDED,
        };
        let slab = (decode + f64::from(tile.rows) * row) * if bands > tile.consumers { TWO_BANDS } else { 1.0 };
        let (busy, latency) =
            (f64::from(tile.depth / Slab::SIDE * bands) * slab, self.rates.load_latency / f64::from(tile.stages));
        [busy, 0.0, self.rates.issue, 0.0, 0.0, latency, 0.0, 0.0]
    }
}
