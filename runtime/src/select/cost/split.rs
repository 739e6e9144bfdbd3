//! Split-K: the numbers of K-splits worth comparing, the time of the fix-up, and cheap lower bounds on each one's time.

use super::{Workload, overlapping_floor, reduction_kernel};

const SPLITS: [u32; 8] = [2, 3, 4, 6, 8, 11, 16, 32];

impl Workload<'_> {
    /// Calls `visit` with each number of K-splits worth comparing, or only the `forced` one, and its modelled time.
    pub fn weigh_splits(&self, resident: u32, forced: Option<u32>, mut visit: impl FnMut(u32, f64)) {
        let first = forced.unwrap_or(if self.is_ragged() { self.most_ragged_splits() } else { 1 });
        visit(first, self.us(resident, first));
        if forced.is_some() || self.is_ragged() {
            return;
        }
        let mut last = 1;
        for splits in self.splits(resident, &mut visit) {
            let Some(shares) = self.shares(resident, splits).filter(|shares| shares.splits > last) else { break };
            visit(shares.splits, self.us_of(&shares));
            last = shares.splits;
        }
    }

    /// The K-split counts that use a fix-up. If a reduction kernel allows more, `visit` gets the most, and its time.
    fn splits(&self, resident: u32, mut visit: impl FnMut(u32, f64)) -> impl Iterator<Item = u32> + 'static {
        let batch = self
            .splits_as_batch(resident, u32::MAX)
            .inspect(|batch| visit(batch.planes as u32, batch.reduction_us(resident)));
        let limit = if batch.is_some() { reduction_kernel::MIN_SPLITS } else { u32::MAX };
        SPLITS.into_iter().filter(move |&splits| splits < limit)
    }

    /// Calls `visit` with the K-split counts of [`Self::weigh_splits`], each with a lower bound (up to rounding) on its
    /// modelled time. All the bounds together cost about as much as one evaluation of the model.
    pub fn bound_splits(&self, resident: u32, mut visit: impl FnMut(u32, f64)) {
        if self.is_ragged() {
            return self.weigh_splits(resident, None, visit);
        }
        let Some(tiles) = self.tiles() else { return visit(1, f64::INFINITY) };
        let (resident, k_blocks) = (resident.max(1), self.k_blocks().max(1));
        let (waves, cut) = if tiles < resident { (0, tiles) } else { (tiles / resident, tiles % resident) };
        // Split-K only adds clusters, and more clusters make neither a stage nor a store quicker.
        let clusters = tiles.min(resident);
        let stages = f64::from(k_blocks) * overlapping_floor(self.stage_limits(clusters));
        let (whole, store) = (stages + self.tile_overhead(), self.store_us(clusters));
        let next = self.in_turn(whole, store, overlapping_floor);
        let (memory, ends) = (self.memory_us(0.0), self.launch(clusters) + store);
        visit(1, ends + overlapping_floor([self.waves_us(tiles, clusters, [whole, next]), memory]));
        if cut == 0 || k_blocks == 1 {
            return;
        }
        // The limit of `Shares::new`, whose other divisions are slow and not needed here.
        let most = k_blocks.min(resident / cut).max(2);
        let uncut = self.waves_us(tiles - cut, clusters, [whole, next]);
        let (even_share, fix_up) = (f64::from(cut) / f64::from(resident), self.fix_up(waves));
        for splits in self.splits(resident, &mut visit).map(|splits| splits.min(most)) {
            // Some cluster takes at least an average K-split, and some at least an even share of all split tiles.
            let share = if 2 * cut > resident { even_share } else { 1.0 / f64::from(splits) };
            let is_in_clusters = self.splits_in_clusters(tiles, splits, resident);
            let fix_up = if is_in_clusters { self.cluster_fix_up(splits) } else { fix_up(splits) };
            visit(splits, ends + overlapping_floor([uncut + share * stages, memory]) + fix_up);
            if splits == most {
                break;
            }
        }
    }

    pub fn best_split(&self, resident: u32) -> u32 {
        let mut best = (1, f64::INFINITY);
        self.weigh_splits(resident, None, |splits, us| best = if us < best.1 { (splits, us) } else { best });
        best.0
    }

    pub(super) fn partial_bytes(&self) -> f64 {
        4.0 * f64::from(self.tile.rows).min(self.shape[0] as f64) * f64::from(self.tile.cols)
    }

    pub(super) fn partial_write(&self) -> f64 {
        self.rates.arrival + self.partial_bytes() * self.rates.partial_write
    }

    /// The time of the fix-up for a number of splits, when `waves` of whole tiles follow.
    pub(super) fn fix_up(&self, waves: u32) -> impl Fn(u32) -> f64 {
        let (write, read) = (
            self.partial_write(),
            self.partial_trips() * self.rates.partial_trip + self.partial_bytes() * self.rates.partial_read,
        );
        // In ping-pong the other consumer works meanwhile.
        let slowdown = if waves > 0 && !self.tile.ping_pong { self.rates.busy_fix_up } else { 1.0 };
        move |splits| (write + f64::from(splits - 1) * read) * slowdown
    }
}
