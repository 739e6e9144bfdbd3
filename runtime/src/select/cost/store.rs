//! The time of a tile's epilogue and store.

use super::{SECTOR_BYTES, Workload};
use crate::{DType, TileSpec};

/// The time per element of a bias and GELU: in registers, and in a staged store. These come from a few timings.
const ACTIVATE_ELEMENT: f64 = 1.5e-4;
const ACTIVATE_STAGED_ELEMENT: f64 = 3e-4;

/// How a tile's accumulator is written to the output.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Store {
    Tma,
    /// A transposed store, along the columns of the output, with 16 bytes per lane.
    Transposed,
    /// A staged store, with one element per lane, for any strides.
    Staged,
}

/// Whether `tile` uses the transposed store for a column-major output of this type that meets TMA's alignment.
pub(crate) fn stores_transposed(tile: TileSpec, output: DType) -> bool {
    tile.stores_transposed() && tile.weights.is_none() && output.bytes() == 2
}

impl Workload<'_> {
    /// The time to store one tile, while `clusters` clusters store at once.
    pub(super) fn store_us(&self, clusters: u32) -> f64 {
        let (tile, rates) = (&self.tile, self.rates);
        let blocks = f64::from(clusters * tile.cluster_blocks());
        let (mut extents, mut sizes) = ([tile.rows, tile.cols], [self.shape[0], self.shape[1]]);
        if tile.weights.is_some() {
            extents.reverse();
            sizes.reverse();
        }
        let ([rows, cols], [m, n]) = (extents.map(f64::from), sizes.map(|size| size as f64));
        let bands = rows / 64.0 / f64::from(if tile.ping_pong { 1 } else { tile.consumers });
        let traffic = match self.store {
            Store::Staged => {
                let element = rates.staged_element + ACTIVATE_STAGED_ELEMENT * f64::from(self.activates);
                return rows * cols.min(n) * element + (cols.min(n) / 32.0).ceil() * bands * rates.staged_columns;
            }
            Store::Transposed => rows * cols * rates.transposed_element,
            Store::Tma => {
                let straddles = !(self.shape[1] * self.element_bytes[1]).is_multiple_of(SECTOR_BYTES);
                let narrowness = u8::from(!tile.cols.is_multiple_of(64)) + 2 * u8::from(!tile.cols.is_multiple_of(32));
                let slowdown = (1.0 + rates.straddled_store * f64::from(straddles))
                    * (1.0 + rates.narrow_store * f64::from(narrowness));
                rows.min(m) * cols * rates.store_element * slowdown
            }
        };
        let activation = rows * cols * ACTIVATE_ELEMENT * f64::from(self.activates);
        activation
            + self.element_bytes[1] as f64 / 2.0
                * (traffic * blocks * self.l2_slowdown(rates.small_l2_store) + cols * bands * rates.store_column)
    }
}
