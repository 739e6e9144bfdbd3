//! The settings of a simulated device, and of one launch.

use crate::card::Card;

/// The properties of a simulated device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    pub(crate) card: Option<Card>,
    pub(crate) sm_count: u32,
    pub(crate) memory_bytes: u64,
    pub(crate) step_limit: u64,
    pub(crate) seed: u64,
    pub(crate) checks: bool,
    pub(crate) profile: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            card: None,
            sm_count: 4,
            memory_bytes: 8 << 30,
            step_limit: 2_000_000_000,
            seed: 0,
            checks: true,
            profile: false,
        }
    }
}

impl Config {
    /// Chooses the card, and so the instructions, limits and tensor-core arithmetic. By default a module runs on an H100,
    /// unless its `.target` is for a later card.
    #[must_use]
    pub fn card(self, card: Card) -> Self {
        Self { card: Some(card), ..self }
    }

    /// Sets the number of SMs, and so how many blocks are resident at once. The default is 4.
    #[must_use]
    pub fn sm_count(self, sm_count: u32) -> Self {
        Self { sm_count, ..self }
    }

    /// Sets the size of global memory. The default is 8 GiB; only what is allocated takes host memory.
    #[must_use]
    pub fn memory_bytes(self, memory_bytes: u64) -> Self {
        Self { memory_bytes, ..self }
    }

    /// Sets how many warp instructions a launch may run. The default is two billion.
    ///
    /// Tensor-core instructions and bulk copies count as several, by their size.
    #[must_use]
    pub fn step_limit(self, step_limit: u64) -> Self {
        Self { step_limit, ..self }
    }

    /// Chooses the schedule. Seed 0, the default, runs warps round-robin; other seeds shuffle them.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Turns the checks for races, missing fences and uninitialised memory on or off. They are on by default.
    ///
    /// Bad addresses, illegal operands and deadlocks are found either way.
    #[must_use]
    pub fn checks(self, checks: bool) -> Self {
        Self { checks, ..self }
    }

    /// Turns on the counters of each source line, [`Summary::lines`](crate::Summary::lines). They are off by default.
    #[must_use]
    pub fn profile(self, profile: bool) -> Self {
        Self { profile, ..self }
    }
}

/// The grid, block and cluster of a launch, and its dynamic shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Launch {
    pub(crate) grid: [u32; 3],
    pub(crate) block: [u32; 3],
    pub(crate) shared_bytes: u32,
    pub(crate) cluster: Option<[u32; 3]>,
    pub(crate) is_pdl: bool,
    pub(crate) is_cooperative: bool,
}

impl Launch {
    /// A launch of `grid` blocks with `block` threads each.
    pub fn new(grid: [u32; 3], block: [u32; 3]) -> Self {
        Self { grid, block, shared_bytes: 0, cluster: None, is_pdl: false, is_cooperative: false }
    }

    /// Sets the dynamic shared memory of each block.
    #[must_use]
    pub fn shared_bytes(self, shared_bytes: u32) -> Self {
        Self { shared_bytes, ..self }
    }

    /// Sets the blocks in a cluster. By default it is the entry's `.reqnctapercluster`, or else one block.
    #[must_use]
    pub fn cluster(self, cluster: [u32; 3]) -> Self {
        Self { cluster: Some(cluster), ..self }
    }

    /// Makes this a cooperative launch: all blocks are resident at once, and `grid.sync()` works.
    ///
    /// The grid may be as large as fits the real card's SMs, or the simulated device's if it has more.
    #[must_use]
    pub fn cooperative(self, is_cooperative: bool) -> Self {
        Self { is_cooperative, ..self }
    }

    /// Marks this as a programmatic dependent launch (PDL), which a GPU may start before the stream's previous kernel
    /// ends. A block that accesses global memory before its first `griddepcontrol.wait` is then reported as a race.
    #[doc(alias = "pdl")]
    #[must_use]
    pub fn uses_pdl(self, uses_pdl: bool) -> Self {
        Self { is_pdl: uses_pdl, ..self }
    }
}
