//! What a GEMM reads from memory, given the size of the L2; and the rasterisation and pacing that keep that low.
//!
//! The tiles of a wave share their operands whatever K is, as they run in step. The operand that a rasterisation group
//! keeps hits in the L2 in the next wave only if everything that the wave touched fits in the L2.

use tilewright_dsl::tile::{Partition, RasterOrder, Shares};

use super::weights::slab_value_bytes;
use super::{LINE_BYTES, Workload};

/// The share of the L2 that holds distinct data. Each of its two partitions keeps a copy of what its own SMs read.
const USABLE_L2: f64 = 0.5;
/// As a wave's footprint grows between these multiples of the usable L2, the next wave's hits fall from all to none.
const OVERFLOW: [f64; 2] = [0.8, 1.4];
/// The share of DRAM's nominal bandwidth that writes reach. It is not fitted, as the L2 absorbs most outputs.
const WRITE_EFFICIENCY: f64 = 0.9;
/// The pacing periods whose operands fill the usable L2. Clusters stay within two periods of each other.
const PERIODS_IN_L2: f64 = 4.0;
/// A launch of fewer periods than this is not paced, as its clusters have no time to drift apart.
const MIN_PACED_PERIODS: f64 = 4.0;

/// A rasterisation order, and the bytes that it reads from DRAM for each matrix of a batch.
#[derive(Clone, Copy, Debug)]
struct Traffic {
    order: RasterOrder,
    bytes: f64,
}

/// One axis of the output, in the tiles of whole clusters.
#[derive(Clone, Copy)]
struct Axis {
    tiles: f64,
    /// What one tile reads of the operand that lies along this axis.
    tile_bytes: f64,
}

impl Axis {
    fn bytes(self) -> f64 {
        self.tiles * self.tile_bytes
    }
}

impl Workload<'_> {
    fn usable_l2(&self) -> f64 {
        USABLE_L2 * self.l2_bytes as f64
    }

    /// The bytes per value of A and of B, which are fractional for quantised weights.
    fn operand_bytes(&self) -> [f64; 2] {
        let input = self.element_bytes[0] as f64;
        [input, self.tile.weights.map_or(input, slab_value_bytes)]
    }

    /// The DRAM time, if each matrix of a batch reads `reread_bytes` beyond the size of its operands.
    pub(super) fn memory_us(&self, reread_bytes: f64) -> f64 {
        let ([rows, cols], rates) = (self.axes(), self.rates);
        // The more clusters read a line, the likelier it is that both partitions of the L2 must hold it.
        let first_read = |axis: Axis, readers: f64| axis.bytes() * (1.0 + rates.shared_read * (1.0 - 1.0 / readers));
        let read = first_read(rows, cols.tiles) + first_read(cols, rows.tiles) + rates.reread * reread_bytes;
        let written = self.shape[0] as f64 * self.shape[1] as f64 * self.element_bytes[1] as f64;
        let slowdown = if self.tile.cluster_blocks() > 1 { 1.0 + rates.cluster_memory } else { 1.0 };
        let bytes = self.planes as f64 * (read / rates.read_efficiency + written / WRITE_EFFICIENCY);
        bytes * slowdown / (1e3 * f64::from(self.memory_gb_per_s))
    }

    /// The bytes that each matrix of a batch reads from DRAM beyond its operands' size, with `clusters` resident.
    pub(super) fn reread_bytes(&self, clusters: u32) -> f64 {
        let [rows, cols] = self.axes();
        // A single wave fits one rasterisation group along some axis, so the search would find no rereads.
        if !self.is_ragged() && rows.tiles * cols.tiles <= f64::from(clusters) {
            return 0.0;
        }
        (self.best_order(clusters).bytes - rows.bytes() - cols.bytes()).max(0.0)
    }

    /// A partition of outputs of this shape, with the rasterisation and the pacing that suit the GEMM.
    pub fn ordered(&self, shape: [u32; 2], shares: Shares) -> Partition {
        let (mut tile, mut order) = (self.tile, self.best_order(shares.clusters).order);
        if self.is_ragged() {
            // With groups along M the kernel numbers single tiles, and a cluster takes consecutive numbers.
            order.group *= std::mem::replace(&mut tile.cluster[0], 1);
        }
        let mut partition = Partition::new(tile, shape, shares, order);
        partition.pacing.period = self.pacing_period(shares.clusters);
        partition
    }

    /// The output's M axis and N axis.
    fn axes(&self) -> [Axis; 2] {
        let (tile, [m, n, k]) = (self.tile, self.shape.map(|size| size.max(1) as f64));
        let [a_bytes, b_bytes] = self.operand_bytes();
        [(m, tile.rows * tile.cluster[0], a_bytes), (n, tile.cols * tile.cluster[1], b_bytes)].map(
            |(size, extent, bytes)| {
                let tiles = (size / f64::from(extent)).ceil();
                Axis { tiles, tile_bytes: size / tiles * k * bytes }
            },
        )
    }

    /// The rasterisation order that reads the least from DRAM when `clusters` clusters run at once.
    fn best_order(&self, clusters: u32) -> Traffic {
        let ([rows, cols], clusters) = (self.axes(), f64::from(clusters.max(1)));
        // A single wave is a few percent quicker if consecutive blocks share the larger operand.
        if !self.is_ragged() && self.planes as f64 * rows.tiles * cols.tiles <= clusters && cols.bytes() < rows.bytes()
        {
            return self.best_group([cols, rows], clusters, true);
        }
        let by_rows = self.best_group([rows, cols], clusters, false);
        // A GEMM grouped along M is rasterised only by rows, as only the kernel knows the groups' heights.
        if self.is_ragged() || by_rows.bytes <= rows.bytes() + cols.bytes() {
            return by_rows;
        }
        let by_columns = self.best_group([cols, rows], clusters, true);
        if by_columns.bytes < by_rows.bytes { by_columns } else { by_rows }
    }

    /// The better rasterisation group along `kept`: one that makes a wave square, or the widest that fits the L2.
    fn best_group(&self, [kept, streamed]: [Axis; 2], clusters: f64, groups_columns: bool) -> Traffic {
        let weigh = |wanted: f64| {
            // Equal rasterisation groups leave no thin last one. A grouped GEMM's M may exceed the typical M.
            let equal = (kept.tiles / (kept.tiles / wanted.max(1.0)).ceil()).ceil();
            let group = if self.is_ragged() { wanted.max(1.0) } else { equal };
            let order = RasterOrder { groups_columns, group: group as u32 };
            Traffic { order, bytes: self.bytes_read([kept, streamed], clusters, group.min(kept.tiles)) }
        };
        let wave_of_streamed = clusters * streamed.tile_bytes;
        let square = weigh((wave_of_streamed / kept.tile_bytes).sqrt().ceil());
        // No order reads less than each operand once.
        if square.bytes <= kept.bytes() + streamed.bytes() {
            return square;
        }
        // The larger root of: group * kept + (clusters / group + 1) * streamed + output = room.
        let room = OVERFLOW[0] * self.usable_l2() - streamed.tile_bytes - clusters * self.cluster_output_bytes();
        let discriminant = room * room - 4.0 * kept.tile_bytes * wave_of_streamed;
        if room <= 0.0 || discriminant <= 0.0 {
            return square;
        }
        let widest = weigh(((room + discriminant.sqrt()) / (2.0 * kept.tile_bytes)).floor().min(1e6));
        if widest.bytes < square.bytes { widest } else { square }
    }

    fn cluster_output_bytes(&self) -> f64 {
        f64::from(self.tile.rows * self.tile.cols * self.tile.cluster_blocks()) * self.element_bytes[1] as f64
    }

    fn bytes_read(&self, [kept, streamed]: [Axis; 2], clusters: f64, group: f64) -> f64 {
        let [all_kept, all_streamed] = [kept.bytes(), streamed.bytes()];
        let (groups, waves) = ((kept.tiles / group).ceil(), kept.tiles * streamed.tiles / clusters);
        // A wave seldom ends where a group's line of tiles does, and one that outruns its group goes on into the next.
        let wave_streamed = (clusters / group + 0.5).min(streamed.tiles) * streamed.tile_bytes;
        let wave_kept = (group + clusters / streamed.tiles).min(kept.tiles) * kept.tile_bytes;
        let footprint = (wave_kept + wave_streamed + clusters * self.cluster_output_bytes()) / self.usable_l2();
        let missed = ((footprint - OVERFLOW[0]) / (OVERFLOW[1] - OVERFLOW[0])).clamp(0.0, 1.0);

        // Each group reverses direction, and so reuses as much of the streamed operand as the L2 still holds.
        let of_group = all_streamed + group * (kept.tile_bytes + streamed.tiles * self.cluster_output_bytes());
        let rereads = (groups - 1.0) * (1.0 - self.usable_l2() / of_group).max(0.0);
        let with_reuse = all_kept + all_streamed * (1.0 + rereads);
        with_reuse + missed * (waves * (wave_kept + wave_streamed) - with_reuse).max(0.0)
    }

    /// The stages between a paced launch's checkpoints, or 0 if it needs no pacing.
    fn pacing_period(&self, clusters: u32) -> u32 {
        let ([rows, cols], clusters) = (self.axes(), f64::from(clusters));
        if !self.tile.can_be_paced() || rows.bytes() + cols.bytes() <= self.usable_l2() {
            return 0;
        }
        let area = clusters * f64::from(self.tile.rows * self.tile.cols * self.tile.cluster_blocks());
        let wave_stage_bytes = 2.0 * area.sqrt() * LINE_BYTES as f64;
        let period = (self.usable_l2() / wave_stage_bytes / PERIODS_IN_L2).max(2.0);
        let stages = self.planes as f64 * rows.tiles * cols.tiles / clusters * f64::from(self.k_blocks());
        if stages < MIN_PACED_PERIODS * period { 0 } else { period as u32 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DType;
    use crate::device::DeviceDescription;
    use crate::ops::stock::gemm_variants;

    const CLUSTERS: u32 = 66;

    fn workload(shape: [usize; 3], l2_bytes: u64) -> Workload<'static> {
        let is_wanted = |name: &str| name.starts_with("dense_bf16_rc_128x128") && name.ends_with("c2x1_pp");
        let tile = gemm_variants().iter().find(|variant| is_wanted(variant.name)).unwrap().tile;
        Workload::new(tile, shape, [DType::BF16; 2], &DeviceDescription { l2_bytes, ..DeviceDescription::h100() })
    }

    #[test]
    fn if_either_operand_fits_in_the_l2_both_are_read_once() {
        for shape in [[2048, 65536, 2048], [65536, 2048, 2048]] {
            assert_eq!(workload(shape, 50 << 20).reread_bytes(CLUSTERS), 0.0);
        }
        assert!(!workload([2048, 65536, 2048], 50 << 20).best_order(CLUSTERS).order.groups_columns);
    }

    #[test]
    fn if_neither_fits_the_transposed_gemm_is_rasterised_along_the_other_axis() {
        let [wide, tall] = [[7168, 65536, 2048], [65536, 7168, 2048]].map(|shape| {
            let mut workload = workload(shape, 50 << 20);
            workload.tile.cluster = [1, 1];
            workload.best_order(2 * CLUSTERS)
        });
        assert_ne!(wide.order.groups_columns, tall.order.groups_columns);
        assert_eq!((wide.order.group, wide.bytes), (tall.order.group, tall.bytes));
    }

    #[test]
    fn in_a_single_wave_consecutive_blocks_share_the_larger_operand() {
        let groups_columns = |shape| workload(shape, 50 << 20).best_order(CLUSTERS).order.groups_columns;
        assert_eq!([[2048, 512, 4096], [512, 2048, 4096]].map(groups_columns), [true, false]);
    }

    #[test]
    fn a_smaller_l2_is_read_more_and_paced_more_tightly() {
        let [small, large] = [20 << 20, 80 << 20].map(|l2_bytes| workload([8192, 28672, 4096], l2_bytes));
        assert!(small.reread_bytes(CLUSTERS) > 1.5 * large.reread_bytes(CLUSTERS));
        assert!(small.us(CLUSTERS, 1) > large.us(CLUSTERS, 1));
        assert!((2..large.pacing_period(CLUSTERS)).contains(&small.pacing_period(CLUSTERS)));
    }

    /// The references are ncu's `dram__bytes_read.sum` on an H200.
    #[test]
    fn the_modelled_reads_are_near_the_measured_ones() {
        for (shape, measured) in [([16384, 8192, 8192], 3.15e9), ([8192, 28672, 4096], 1.55e9), ([4096; 3], 0.15e9)] {
            let ratio = workload(shape, 60 << 20).best_order(CLUSTERS).bytes / measured;
            assert!((0.85..1.15).contains(&ratio), "{ratio} for {shape:?}");
        }
    }

    #[test]
    fn operands_that_fit_in_the_l2_are_not_paced() {
        assert_eq!(workload([2048; 3], 50 << 20).pacing_period(CLUSTERS), 0);
    }
}
