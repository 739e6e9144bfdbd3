//! Diagnoses a deadlock: lists which warps wait for what, and infers the likely cause.

use super::state::cluster::Cluster;
use super::state::warp::{WARPGROUP_WARPS, Wait};
use super::state::{Origin, Resident};
use crate::check::Step;
use crate::finding::{Finding, FindingKind};
use crate::memory::space::Pointer;
use crate::program::Program;

const MAX_NOTES: usize = 16;

/// Warps of one block that wait at the same instruction for the same thing.
struct Waiters<'a> {
    cluster: &'a Cluster,
    origin: Origin,
    wait: Wait,
    warps: Vec<usize>,
    /// Whether other lanes of the first warp, or of its warpgroup, wait for data, and so may still converge.
    is_held_up: bool,
}

impl Waiters<'_> {
    fn reason(&self) -> String {
        let block = &self.cluster.blocks[self.origin.rank];
        match self.wait {
            Wait::Lanes(lanes) => format!("for lanes {lanes:#010x} to reach the same instruction"),
            Wait::WarpSync(lanes) => format!("for lanes {lanes:#010x} to reach a `bar.warp.sync`"),
            Wait::Named { id, .. } => {
                let barrier = &block.barriers[id];
                let (arrived, needed) = (barrier.arrived_threads, barrier.needed_threads(&block.live_lanes));
                format!("on barrier {id}, which {arrived} of {needed} threads have reached")
            }
            Wait::Cluster => {
                let pending = self.cluster.barrier.pending_threads;
                format!("on the cluster barrier, which {pending} threads have not reached")
            }
            Wait::Mbarrier { offset } => {
                let state = block.shared.mbarrier(offset).map(|state| format!(", where {state}")).unwrap_or_default();
                format!("on the mbarrier at shared address {offset:#x}{state}")
            }
            Wait::Wgmma => "for the rest of the warpgroup to issue a wgmma".to_owned(),
            Wait::Peer => "for the other block of its CTA pair to allocate or deallocate tensor memory too".to_owned(),
            Wait::Columns(count) => format!("for {count} of the 512 columns of tensor memory to be free"),
            Wait::Registers(count) => format!("for other warps to free enough for {count} registers a thread"),
            Wait::Memory(Pointer::Shared(ptr)) => format!("for a change at shared address {:#x}", ptr.offset),
            Wait::Memory(Pointer::Device(address) | Pointer::Local(address)) => format!("for a change at {address:#x}"),
        }
    }

    /// The mistake that this wait points to, if any, with a priority. The surest diagnosis has the lowest number.
    fn diagnose(&self, program: &Program) -> Option<(u32, Box<Finding>)> {
        let block = &self.cluster.blocks[self.origin.rank];
        let waiter = || self.cluster.step(self.origin).site(program, "waits for ever");
        let found = |kind| Finding::new(kind, format!("a warp waits for ever {}", self.reason())).at(waiter());
        let blame = |kind, culprit: Step, label| found(kind).at(culprit.site(program, label)).beside(waiter());
        match self.wait {
            Wait::Lanes(_) | Wait::WarpSync(_) | Wait::Wgmma if !self.is_held_up => {
                Some((1, found(FindingKind::Divergence)))
            }
            Wait::Named { id, .. }
                if block.barriers[id].needed_threads(&block.live_lanes) as usize > 32 * block.live_lanes.len() =>
            {
                Some((0, found(FindingKind::ArrivalCount)))
            }
            Wait::Peer | Wait::Columns(_) => Some((1, found(FindingKind::Deadlock))),
            Wait::Mbarrier { offset } => {
                let (state, phases) = (block.shared.mbarrier(offset).ok()?, block.checker.mbarriers.get(&offset)?);
                if state.pending == 0 {
                    let blamed = phases.expect_tx.map(|step| blame(FindingKind::ByteCount, step, "expects the bytes"));
                    Some((0, blamed.unwrap_or_else(|| found(FindingKind::ByteCount))))
                } else if phases.observed < phases.completed {
                    let note = "the previous phase has completed, and no wait has observed it".to_owned();
                    Some((2, found(FindingKind::Phase).note(note)))
                } else if phases.completed == 0 && state.pending < state.expected && state.bytes == 0 {
                    Some((3, blame(FindingKind::ArrivalCount, phases.initialised, "sets the count")))
                } else {
                    None
                }
            }
            _ => None,
        }
    }

    fn describe(&self, program: &Program) -> String {
        let [x, y, z] = self.cluster.blocks[self.origin.rank].index;
        let who = match self.warps[..] {
            [warp] => format!("warp {warp} waits"),
            [first, .., last] if last - first + 1 == self.warps.len() => format!("warps {first} to {last} wait"),
            _ => format!("warps {:?} wait", self.warps),
        };
        let source = program.location(self.origin.pc).map(|location| format!("{location}, ")).unwrap_or_default();
        let line = program.instructions[self.origin.pc as usize].line;
        format!("block ({x}, {y}, {z}), {who} {} ({source}PTX line {line})", self.reason())
    }
}

fn waiters(Resident { cluster, warps }: &Resident) -> Vec<Waiters<'_>> {
    let mut all: Vec<Waiters> = Vec::new();
    for (warp, path) in warps.iter().flat_map(|warp| warp.paths.iter().map(move |path| (warp, path))) {
        let Some((pc, wait)) = path.wait.map(|wait| (path.pc, wait)).or(path.last_poll) else { continue };
        match all.iter_mut().find(|other| (other.origin.rank, other.origin.pc, other.wait) == (warp.rank, pc, wait)) {
            Some(other) if other.warps.contains(&warp.index) => {}
            Some(other) => other.warps.push(warp.index),
            None => {
                let origin = Origin { rank: warp.rank, warp: warp.index, pc };
                let span = if wait == Wait::Wgmma { WARPGROUP_WARPS } else { 1 };
                let team =
                    warps.iter().filter(|other| (other.rank, other.index / span) == (warp.rank, warp.index / span));
                let mut waits = team
                    .flat_map(|other| &other.paths)
                    .filter_map(|path| path.wait.or(path.last_poll.map(|poll| poll.1)));
                let is_held_up = waits.any(|wait| matches!(wait, Wait::Mbarrier { .. } | Wait::Memory(_)));
                all.push(Waiters { cluster, origin, wait, warps: vec![warp.index], is_held_up });
            }
        }
    }
    all
}

pub(super) fn report(program: &Program, residents: &[Resident], unstarted_clusters: u64) -> Box<Finding> {
    let mut all: Vec<_> = residents.iter().flat_map(waiters).collect();
    // Lanes that wait for the rest of their warp are usually a consequence, so they come last.
    all.sort_by_key(|waiters| matches!(waiters.wait, Wait::Lanes(_) | Wait::WarpSync(_)));
    let mut finding = match all.iter().filter_map(|waiters| waiters.diagnose(program)).min_by_key(|(rank, _)| *rank) {
        Some((_, finding)) => finding,
        None => Finding::new(FindingKind::Deadlock, "every thread waits, and nothing is in flight".to_owned()),
    };
    finding.notes.extend(all.iter().take(MAX_NOTES).map(|waiters| waiters.describe(program)));
    if all.len() > MAX_NOTES {
        finding.notes.push(format!("and {} more groups of warps", all.len() - MAX_NOTES));
    }
    if let Some(resident) = residents.first().filter(|_| unstarted_clusters != 0) {
        let blocks = unstarted_clusters * resident.cluster.blocks.len() as u64;
        finding.notes.push(format!("{blocks} more blocks cannot start until one of these ends"));
    }
    match all.first() {
        Some(first) => first.cluster.locate(program, first.origin, finding),
        None => finding,
    }
}
