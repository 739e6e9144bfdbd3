//! Asynchronous copies that have been issued, and how they land.
//!
//! A copy reads its source and writes its target at the moment that it lands. One that signals an mbarrier lands some
//! rounds after it was issued; one in a commit group lands when it is waited for, or when its block exits.

use std::collections::VecDeque;

use super::Grid;
use super::cluster::{Cluster, Origin};
use crate::finding::{Outcome, fault};
use crate::memory::space::{Place, SharedPlace};
use crate::memory::{set_word, word};
use crate::program::{Combine, Queue};
use crate::summary::Summary;
use crate::tma::{Run, TiledCopy};

/// Older groups than these are forgotten, so that a kernel that never waits does not exhaust the host.
const MAX_GROUPS: usize = 1024;

/// The size of an element, and how a new one joins the one in place.
pub(super) type Reducer = Option<(usize, Combine)>;

pub(super) enum Work {
    /// Copies `read_bytes`, and zeroes the rest of `bytes`.
    Linear {
        to: Place,
        from: Place,
        bytes: u32,
        read_bytes: u32,
        reducer: Reducer,
    },
    Values {
        to: Place,
        bytes: Vec<u8>,
        reducer: Reducer,
    },
    TensorLoad {
        copy: TiledCopy,
        rank: usize,
    },
    TensorStore {
        copy: TiledCopy,
        reducer: Reducer,
    },
    /// Lands a thread's `cp.async`s up to the `issued`th, and then counts as one arrival.
    Drain {
        thread: usize,
        issued: u64,
    },
}

pub(super) struct Transfer {
    pub origin: Origin,
    pub work: Work,
    pub barrier: Option<SharedPlace>,
}

/// One thread's commit groups of one kind.
#[derive(Default)]
pub(super) struct Groups {
    pub committed: u64,
    pub issued: u64,
    /// How many copies had been issued at each commit that no wait has covered.
    ends: VecDeque<u64>,
    /// How many copies a wait has covered.
    pub awaited: u64,
    /// Oldest first, each with the number of its group.
    pub pending: VecDeque<(u64, Transfer)>,
}

impl Groups {
    pub fn commit(&mut self) {
        self.committed += 1;
        if self.ends.len() == MAX_GROUPS {
            self.ends.pop_front();
        }
        self.ends.push_back(self.issued);
    }

    pub fn await_all_but(&mut self, pending: u64) {
        let covered = (self.ends.len() as u64).saturating_sub(pending) as usize;
        self.awaited = self.ends.drain(..covered).next_back().unwrap_or(self.awaited);
    }
}

impl Summary {
    /// Counts a copy's writes, and its reads unless it shares them with an earlier part of a multicast.
    pub(super) fn count_copy(&mut self, work: &Work, reads: bool) {
        let bytes = work.bytes() as usize;
        match *work {
            Work::Linear { to, from, read_bytes, .. } => {
                self.count(from, if reads { read_bytes as usize } else { 0 }, false);
                self.count(to, bytes, true);
            }
            Work::Values { to, .. } => self.count(to, bytes, true),
            Work::TensorLoad { ref copy, .. } => {
                self.global.read_bytes += if reads { copy.global_bytes() as u64 } else { 0 };
                self.shared.written_bytes += bytes as u64;
            }
            Work::TensorStore { ref copy, .. } => {
                let bytes = copy.global_bytes() as u64;
                self.shared.read_bytes += bytes;
                self.global.written_bytes += bytes;
            }
            Work::Drain { .. } => {}
        }
    }
}

impl Work {
    /// What it counts for on an mbarrier.
    pub fn bytes(&self) -> u32 {
        match self {
            Self::Linear { bytes, .. } => *bytes,
            Self::Values { bytes, .. } => bytes.len() as u32,
            Self::TensorLoad { copy, .. } | Self::TensorStore { copy, .. } => copy.transaction_bytes(),
            Self::Drain { .. } => 0,
        }
    }
}

fn deposit(target: &mut [u8], source: &[u8], reducer: &Reducer) {
    let Some((size, combine)) = reducer else { return target.copy_from_slice(source) };
    for (old, new) in target.chunks_exact_mut(*size).zip(source.chunks_exact(*size)) {
        set_word(old, combine(word(old), word(new), 0));
    }
}

impl Cluster {
    pub fn land_due(&mut self, grid: &mut Grid) -> Outcome {
        if self.in_flight.is_empty() {
            return Ok(());
        }
        grid.schedule.progress();
        let due: Vec<_> = self.in_flight.extract_if(.., |(round, _)| *round <= grid.schedule.round).collect();
        due.iter().try_for_each(|(_, transfer)| self.land(grid, transfer))
    }

    /// Lands a thread's oldest copies for as long as `is_due` holds of their groups.
    pub fn land_groups(
        &mut self,
        grid: &mut Grid,
        (rank, thread, queue): (usize, usize, Queue),
        is_due: &dyn Fn(&Groups, u64) -> bool,
    ) -> Outcome {
        while let Some(groups) = self.blocks[rank].groups.get_mut(&thread).map(|both| &mut both[queue as usize])
            && groups.pending.front().is_some_and(|&(group, _)| is_due(groups, group))
            && let Some((_, transfer)) = groups.pending.pop_front()
        {
            self.land(grid, &transfer)?;
        }
        Ok(())
    }

    pub fn land_groups_of_block(&mut self, grid: &mut Grid, rank: usize) -> Outcome {
        let groups = std::mem::take(&mut self.blocks[rank].groups).into_values().flatten();
        groups.flat_map(|groups| groups.pending).try_for_each(|(_, transfer)| self.land(grid, &transfer))
    }

    /// Every asynchronous access passes through here.
    fn land(&mut self, grid: &mut Grid, Transfer { origin, work, barrier }: &Transfer) -> Outcome {
        grid.schedule.change();
        let landed = self.perform(grid, origin.rank, work).and_then(|()| {
            let Some(at) = *barrier else { return Ok(()) };
            let arrives = matches!(work, Work::Drain { .. });
            if !arrives {
                self.watch_landing(at);
            }
            self.signal(grid.program, origin.rank, at, arrives.into(), -i64::from(work.bytes())).map(drop)
        });
        landed.map_err(|finding| self.locate(grid.program, *origin, finding))
    }

    fn perform(&mut self, grid: &mut Grid, from_rank: usize, work: &Work) -> Outcome {
        match *work {
            Work::Linear { to, from, bytes, read_bytes, ref reducer } => {
                let mut values = match from {
                    _ if read_bytes == 0 => Vec::new(),
                    Place::Device(address) => grid.memory.read(address, read_bytes as usize)?.to_vec(),
                    Place::Shared(at) => {
                        self.shared(from_rank, at.rank)?.read(at.offset, read_bytes as usize)?.to_vec()
                    }
                    Place::Local(_) => fault!(IllegalInstruction, "an asynchronous copy cannot read local memory"),
                };
                values.resize(bytes as usize, 0);
                self.deliver(grid, from_rank, to, &values, reducer)
            }
            Work::Values { to, ref bytes, ref reducer } => self.deliver(grid, from_rank, to, bytes, reducer),
            Work::TensorLoad { ref copy, rank } => {
                let memory = self.shared(from_rank, rank)?;
                copy.try_for_each_run(|Run { global, shared, bytes }| {
                    let target = memory.write(shared, bytes as usize)?;
                    match global {
                        Some(address) => target.copy_from_slice(grid.memory.read(address, bytes as usize)?),
                        None => copy.fill(target),
                    }
                    Ok(())
                })
            }
            Work::TensorStore { ref copy, ref reducer } => {
                let memory = self.shared(from_rank, from_rank)?;
                copy.try_for_each_run(|Run { global, shared, bytes }| {
                    let source = memory.read(shared, bytes as usize)?;
                    let Some(address) = global else { return Ok(()) };
                    grid.memory.write(address, source.len()).map(|target| deposit(target, source, reducer))
                })
            }
            Work::Drain { thread, issued } => {
                let is_due = |groups: &Groups, _| groups.issued - (groups.pending.len() as u64) < issued;
                self.land_groups(grid, (from_rank, thread, Queue::Small), &is_due)
            }
        }
    }

    fn deliver(&mut self, grid: &mut Grid, from_rank: usize, to: Place, values: &[u8], reducer: &Reducer) -> Outcome {
        let target = match to {
            Place::Device(address) => grid.memory.write(address, values.len())?,
            Place::Shared(at) => self.shared(from_rank, at.rank)?.write(at.offset, values.len())?,
            Place::Local(_) => fault!(IllegalInstruction, "an asynchronous copy cannot write local memory"),
        };
        deposit(target, values, reducer);
        Ok(())
    }
}
