//! The state of a running launch, from the grid down to a warp's registers.

pub(super) mod barrier;
pub(super) mod cluster;
pub(super) mod copy;
pub(super) mod warp;

use std::ops::Range;

use self::cluster::Cluster;
use self::warp::Warp;
use super::counters::{BankCounter, Counters};
use super::geometry::Geometry;
use super::profile::Profiler;
use super::schedule::Schedule;
use crate::check::state::GridChecker;
use crate::memory::device::DeviceMemory;
use crate::program::Program;
use crate::summary::Summary;

/// The state that all clusters of a launch share.
pub(crate) struct Grid<'a> {
    pub program: &'a Program,
    pub geometry: Geometry,
    /// The clusters that have neither started nor been cancelled.
    pub waiting: Range<u64>,
    pub memory: DeviceMemory<'a>,
    /// The address of a cooperative launch's workspace, or else 0.
    pub workspace: u64,
    pub schedule: Schedule,
    pub summary: Summary,
    /// One for each instruction.
    pub counters: Vec<Counters>,
    pub banks: BankCounter,
    pub profiler: Option<Profiler>,
    pub checker: GridChecker,
    /// Whether registers are checked from the start, as a `wgmma` needs.
    pub tracks_registers: bool,
    /// Whether the kernel has any `tcgen05.fence`, and so must have them all.
    pub checks_tensor_fences: bool,
    /// Whether a block must execute `griddepcontrol.wait` before it accesses global memory.
    pub checks_pdl: bool,
}

/// A resident cluster. Its warps are a separate field, so that one warp and the cluster can both be borrowed mutably.
pub(crate) struct Resident {
    pub cluster: Cluster,
    pub warps: Vec<Warp>,
}

/// One execution of an instruction by a warp, identified within its cluster.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub rank: usize,
    pub warp: usize,
    pub pc: u32,
}
