//! The shape of a launch.

/// The grid, block and cluster of a launch, and its dynamic shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Launch {
    pub(crate) grid: [u32; 3],
    pub(crate) block: [u32; 3],
    pub(crate) shared_bytes: u32,
    pub(crate) cluster: Option<[u32; 3]>,
    pub(crate) starts_early: bool,
}

impl Launch {
    /// A launch of `grid` blocks with `block` threads each.
    pub fn new(grid: [u32; 3], block: [u32; 3]) -> Self {
        Self { grid, block, shared_bytes: 0, cluster: None, starts_early: false }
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

    /// Says that a GPU may start it before the stream's previous kernel has ended. A block that touches global memory ahead of
    /// its first `griddepcontrol.wait` is then a race.
    #[must_use]
    pub fn starts_early(self, starts_early: bool) -> Self {
        Self { starts_early, ..self }
    }
}
