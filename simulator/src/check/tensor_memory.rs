//! The race detector for tensor memory, whose instructions are all asynchronous.
//!
//! An access has three milestones, and each has an agent of its own that counts in the warp's time: its issue, its
//! completion, and a `tcgen05.fence::before_thread_sync` after it. A later access normally needs the completion. But MMAs
//! and copies run in the order of their issue, so between two of them the issue is enough.

use super::findings::Cause;
use super::ordering::{ThreadClock, covers};
use super::record::Record;
use crate::memory::tensor::{BAND_LANES, COLUMNS, LANES, Patch};

/// The agents that follow a warp's own, in a kernel that uses tensor memory.
#[derive(Clone, Copy)]
pub(crate) enum Milestone {
    /// `tcgen05.commit` covers an MMA or a copy.
    Committed = 1,
    /// `tcgen05.wait` covers a load or a store.
    Awaited,
    Fenced,
}

impl Milestone {
    pub const COUNT: usize = 3;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Load,
    Store,
    Copy,
    Mma,
    Dealloc,
}

impl Operation {
    pub fn is_pipelined(self) -> bool {
        matches!(self, Self::Copy | Self::Mma)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Load => "`tcgen05.ld`",
            Self::Store => "`tcgen05.st`",
            Self::Copy => "`tcgen05.cp`",
            Self::Mma => "`tcgen05.mma`",
            Self::Dealloc => "`tcgen05.dealloc`",
        }
    }
}

/// One access. Its record is that of the thread or the warp that issued it.
#[derive(Clone)]
pub(crate) struct Use {
    pub operation: Operation,
    pub record: Record,
    pub patch: Patch,
}

/// What an access lacks to come after an earlier one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Gap {
    /// Nothing orders even their issues.
    Order,
    Completion,
    FenceBefore,
    FenceAfter,
}

impl Use {
    fn at(&self, milestone: Milestone) -> Record {
        Record { agent: self.record.agent + milestone as u32, ..self.record }
    }

    /// `fenced` is the thread's clock at its last `tcgen05.fence::after_thread_sync`, if fences are checked.
    fn gap_after(&self, earlier: &Self, view: &ThreadClock, fenced: Option<&ThreadClock>) -> Option<Gap> {
        let issue = Record { writes: false, ..earlier.record };
        let needed = match (earlier.operation, self.operation) {
            (first, second) if first.is_pipelined() && second.is_pipelined() => issue,
            // A load whose values have been used is over, and libraries deallocate after one with no wait.
            (Operation::Load, Operation::Dealloc) => issue,
            (first, _) if first.is_pipelined() => earlier.at(Milestone::Committed),
            _ => earlier.at(Milestone::Awaited),
        };
        if !view.happens_after(&needed) {
            return Some(if view.happens_after(&issue) { Gap::Completion } else { Gap::Order });
        }
        let fenced = fenced.filter(|_| self.operation != Operation::Dealloc)?;
        let is_own = earlier.record.agent == self.record.agent;
        if is_own && (self.operation.is_pipelined() || !earlier.operation.is_pipelined()) {
            None
        } else if !view.happens_after(&earlier.at(Milestone::Fenced)) {
            Some(Gap::FenceBefore)
        } else {
            (!fenced.clock.is_some_and(|clock| covers(&clock.seen, &needed))).then_some(Gap::FenceAfter)
        }
    }
}

/// The recent accesses to one block's tensor memory, and what they have left there.
#[derive(Default)]
pub(crate) struct TensorHistory {
    uses: Vec<Use>,
    /// For each column and band, `None` if it is unwritten, and otherwise its taint.
    contents: Vec<[Option<Cause>; (LANES / BAND_LANES) as usize]>,
}

impl TensorHistory {
    /// Records an access, and returns the earlier ones that it does not follow.
    pub fn access(&mut self, ours: Use, view: &ThreadClock, fenced: Option<&ThreadClock>) -> Vec<(Use, Gap)> {
        let rivals =
            self.uses.iter().filter(|it| it.patch.overlaps(&ours.patch) && (it.record.writes || ours.record.writes));
        let gaps = rivals.filter_map(|it| Some((it.clone(), ours.gap_after(it, view, fenced)?))).collect();
        let is_repeat = |it: &Use| {
            (it.operation, it.record.agent, it.record.lanes) == (ours.operation, ours.record.agent, ours.record.lanes)
        };
        self.uses
            .retain(|it| !(ours.patch.covers(&it.patch) && (ours.record.writes || !it.record.writes && is_repeat(it))));
        if ours.operation == Operation::Dealloc {
            self.set(&ours.patch, None);
        } else {
            self.uses.push(ours);
        }
        gaps
    }

    /// The taint of a patch's parts, with `None` for one that is unwritten.
    pub fn get<'a>(&'a self, patch: &'a Patch) -> impl Iterator<Item = Option<Cause>> + 'a {
        patch.columns.clone().flat_map(move |column| {
            let bands = self.contents.get(column as usize).copied().unwrap_or_default();
            bands.into_iter().zip(0..).filter(|(_, band)| patch.bands >> band & 1 == 1).map(|(content, _)| content)
        })
    }

    pub fn set(&mut self, patch: &Patch, content: Option<Cause>) {
        self.contents.resize(COLUMNS as usize, Default::default());
        for bands in &mut self.contents[patch.columns.start as usize..patch.columns.end as usize] {
            bands
                .iter_mut()
                .zip(0..)
                .filter(|(_, band)| patch.bands >> band & 1 == 1)
                .for_each(|(it, _)| *it = content);
        }
    }
}
