//! Split-K reduced inside a cluster: when a launch can have it, and its time.

use super::Workload;

/// The largest cluster that every Hopper GPU runs.
const MAX_BLOCKS: u32 = 8;
/// Most GPCs have at least this many SMs.
const GPC_SMS: u32 = 16;

/// The clusters of `blocks` one-SM blocks that are sure to run at once on `sms` SMs.
///
/// No cluster spans two GPCs, whose sizes vary from chip to chip. Pairs fill every GPC.
fn resident(sms: u32, blocks: u32) -> u32 {
    let usable = if blocks > 2 { sms * 10 / 11 } else { sms };
    usable / GPC_SMS * (GPC_SMS / blocks) + usable % GPC_SMS / blocks
}

impl Workload<'_> {
    /// Whether `tiles` tiles, split `splits` ways each, run as one wave of clusters.
    pub(super) fn splits_in_clusters(&self, tiles: u32, splits: u32, sms: u32) -> bool {
        self.tile.splits_in_cluster && (2..=MAX_BLOCKS).contains(&splits) && tiles <= resident(sms, splits)
    }

    /// What the cluster adds to the launch, and its reduction.
    pub(super) fn cluster_fix_up(&self, splits: u32) -> f64 {
        let (rates, others) = (self.rates, f64::from(splits - 1));
        let sent_bytes = self.partial_bytes() * others / f64::from(splits);
        rates.cluster_fix_up + others * rates.cluster_trip + sent_bytes * rates.cluster_byte
    }
}
