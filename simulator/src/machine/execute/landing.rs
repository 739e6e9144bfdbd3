//! Completes asynchronous copies.
//!
//! A copy *lands* when it reads its source and writes its destination, both in one step. A copy that signals an
//! mbarrier lands some rounds after its issue. One in a commit group lands at its wait, or when its block exits.

use crate::finding::{Outcome, fault};
use crate::machine::state::Grid;
use crate::machine::state::cluster::Cluster;
use crate::machine::state::copy::{CommitGroups, PendingCopy, Reducer, Work};
use crate::memory::space::Pointer;
use crate::memory::{set_word, word};
use crate::program::Queue;
use crate::tma::Segment;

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
        is_due: &dyn Fn(&CommitGroups, u64) -> bool,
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
    fn land(&mut self, grid: &mut Grid, PendingCopy { origin, work, barrier }: &PendingCopy) -> Outcome {
        grid.schedule.change();
        let landed = self.perform(grid, origin.rank, work).and_then(|()| {
            let Some(at) = *barrier else { return Ok(()) };
            let arrives = matches!(work, Work::Drain { .. });
            let history = self.blocks.get_mut(at.rank).and_then(|block| block.checker.mbarriers.get_mut(&at.offset));
            if let Some(history) = history.filter(|_| !arrives) {
                history.copies = history.copies.saturating_sub(1);
            }
            self.signal_mbarrier(grid.program, origin.rank, at, arrives.into(), -i64::from(work.bytes())).map(drop)
        });
        landed.map_err(|finding| self.locate(grid.program, *origin, finding))
    }

    fn perform(&mut self, grid: &mut Grid, from_rank: usize, work: &Work) -> Outcome {
        match *work {
            Work::Linear { to, from, bytes, read_bytes, ref reducer } => {
                let mut values = match from {
                    _ if read_bytes == 0 => Vec::new(),
                    Pointer::Device(address) => grid.memory.read(address, read_bytes as usize)?.to_vec(),
                    Pointer::Shared(at) => {
                        self.shared(from_rank, at.rank)?.read(at.offset, read_bytes as usize)?.to_vec()
                    }
                    Pointer::Local(_) => fault!(IllegalInstruction, "an asynchronous copy cannot read local memory"),
                };
                values.resize(bytes as usize, 0);
                self.deliver(grid, from_rank, to, &values, reducer)
            }
            Work::Values { to, ref bytes, ref reducer } => self.deliver(grid, from_rank, to, bytes, reducer),
            Work::TensorLoad { ref copy, rank } => {
                let memory = self.shared(from_rank, rank)?;
                copy.try_for_each_segment(|Segment { global, shared, bytes }| {
                    let target = memory.write(shared, bytes as usize)?;
                    match global {
                        Some(address) => copy.load(target, grid.memory.read(address, bytes as usize)?),
                        None => copy.fill(target),
                    }
                    Ok(())
                })
            }
            Work::TensorStore { ref copy, ref reducer } => {
                let memory = self.shared(from_rank, from_rank)?;
                copy.try_for_each_segment(|Segment { global, shared, bytes }| {
                    let source = memory.read(shared, bytes as usize)?;
                    let Some(address) = global else { return Ok(()) };
                    grid.memory.write(address, source.len()).map(|target| deposit(target, source, reducer))
                })
            }
            Work::Drain { thread, issued } => {
                let is_due = |groups: &CommitGroups, _| groups.issued - (groups.pending.len() as u64) < issued;
                self.land_groups(grid, (from_rank, thread, Queue::CpAsync), &is_due)
            }
        }
    }

    fn deliver(&mut self, grid: &mut Grid, from_rank: usize, to: Pointer, values: &[u8], reducer: &Reducer) -> Outcome {
        let target = match to {
            Pointer::Device(address) => grid.memory.write(address, values.len())?,
            Pointer::Shared(at) => self.shared(from_rank, at.rank)?.write(at.offset, values.len())?,
            Pointer::Local(_) => fault!(IllegalInstruction, "an asynchronous copy cannot write local memory"),
        };
        deposit(target, values, reducer);
        Ok(())
    }
}
