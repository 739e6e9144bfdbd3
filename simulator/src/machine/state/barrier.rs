//! The state of named barriers and of the cluster barrier.

/// One of a block's 16 barriers. It counts whole warps: a warp has arrived once all its live lanes have.
#[derive(Default)]
pub(crate) struct NamedBarrier {
    pub generation: u64,
    pub arrived_threads: u32,
    /// The instruction's thread count. `None` means every warp that has not exited.
    pub expected_threads: Option<u32>,
    /// For each warp, the lanes that have arrived ahead of the rest of that warp.
    pub arrived_lanes: [u32; 32],
    /// How many threads brought a true predicate to a `bar.red`, and how many a false one.
    pub votes: [u32; 2],
    pub last_votes: [u32; 2],
}

impl NamedBarrier {
    pub fn needed_threads(&self, live_lanes: &[u32]) -> u32 {
        self.expected_threads.unwrap_or_else(|| 32 * live_lanes.iter().filter(|&&lanes| lanes != 0).count() as u32)
    }

    /// Updates the barrier after an arrival or an exit in `warp`, and completes it if all threads have arrived.
    pub fn settle(&mut self, warp: usize, live_lanes: &[u32]) {
        let early = &mut self.arrived_lanes[warp];
        if *early != 0 && live_lanes[warp] & !*early == 0 {
            (*early, self.arrived_threads) = (0, self.arrived_threads + 32);
        }
        if self.arrived_threads != 0 && self.arrived_threads >= self.needed_threads(live_lanes) {
            self.generation += 1;
            (self.arrived_threads, self.expected_threads) = (0, None);
            self.last_votes = std::mem::take(&mut self.votes);
        }
    }
}

/// The cluster barrier. It counts single threads, and does not wait for those that have exited.
pub(crate) struct ClusterBarrier {
    pub generation: u64,
    pub live_threads: u32,
    pub pending_threads: u32,
}

impl ClusterBarrier {
    pub fn new(threads: u32) -> Self {
        Self { generation: 0, live_threads: threads, pending_threads: threads }
    }

    pub fn count(&mut self, threads: u32) {
        self.pending_threads -= threads;
        if self.pending_threads == 0 {
            (self.generation, self.pending_threads) = (self.generation + 1, self.live_threads);
        }
    }
}
