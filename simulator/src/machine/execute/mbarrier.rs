//! The `mbarrier` instructions.

use crate::finding::{Outcome, fault};
use crate::machine::state::copy::{PendingCopy, Work};
use crate::machine::state::warp::Wait;
use crate::machine::turn::{Flow, Turn};
use crate::memory::mbarrier::State;
use crate::memory::space::SharedPointer;
use crate::program::{Address, Mbarrier, Queue, Register, Source, lanes_of};

impl Turn<'_, '_> {
    pub fn mbarrier(&mut self, address: Address, op: &Mbarrier) -> Outcome<Flow> {
        if let Mbarrier::Wait { result, phase, suspends } = *op {
            return self.test_phase(address, result, phase, suspends);
        }
        for lane in lanes_of(self.active) {
            self.update_mbarrier(self.shared_pointer(address, lane, 8)?, lane, op)?;
        }
        self.grid.schedule.change();
        Ok(Flow::Next)
    }

    pub(super) fn update_mbarrier(&mut self, ptr: SharedPointer, lane: usize, op: &Mbarrier) -> Outcome {
        let number = |source| self.value(source, lane) as u32;
        let (arrivals, bytes) = match *op {
            Mbarrier::Init { count } => (number(count), 0),
            Mbarrier::Arrive { count, expected_bytes, .. } => (number(count), number(expected_bytes)),
            Mbarrier::Expect { bytes } | Mbarrier::Complete { bytes } => (0, number(bytes)),
            _ => (0, 0),
        };
        self.on_mbarrier_update(ptr, lane, op, bytes)?;
        let (program, from) = (self.grid.program, self.warp.rank);
        let (shared, offset) = (self.cluster.shared(self.warp.rank, ptr.rank)?, ptr.offset);
        match *op {
            Mbarrier::Init { .. } => shared.set_mbarrier(offset, Some(State::new(arrivals)?)),
            Mbarrier::Invalidate => shared.set_mbarrier(offset, None),
            Mbarrier::Expect { .. } => self.cluster.signal_mbarrier(program, from, ptr, 0, bytes.into()).map(drop),
            Mbarrier::Complete { .. } => {
                self.cluster.signal_mbarrier(program, from, ptr, 0, -i64::from(bytes)).map(drop)
            }
            Mbarrier::Arrive { state, drops, .. } => {
                if drops {
                    let before = shared.mbarrier(offset)?;
                    let expected = before.expected.saturating_sub(arrivals);
                    shared.set_mbarrier(offset, Some(State { expected, ..before }))?;
                }
                let before = self.cluster.signal_mbarrier(program, from, ptr, arrivals.into(), bytes.into())?;
                self.warp.registers.set(state, lane, before.to_bits());
                Ok(())
            }
            Mbarrier::ArriveAfterCopies { counted } => {
                if !counted {
                    shared.signal(offset, -1, 0)?;
                }
                let (thread, issued) = (self.thread(lane), self.groups(lane, Queue::CpAsync).issued);
                let work = Work::Drain { thread, issued };
                self.send(PendingCopy { origin: self.origin(), work, barrier: Some(ptr) })
            }
            Mbarrier::Wait { .. } => Ok(()),
        }
    }

    fn test_phase(&mut self, address: Address, result: Register, phase: Source, suspends: bool) -> Outcome<Flow> {
        let (mut results, mut unfinished) = ([0; 32], None);
        let mut passed: Vec<(u32, u32)> = Vec::new();
        for lane in lanes_of(self.active) {
            let SharedPointer { rank, offset } = self.shared_pointer(address, lane, 8)?;
            if rank != self.warp.rank {
                fault!(IllegalInstruction, "a thread cannot wait on an mbarrier of another block");
            }
            if self.block().shared.mbarrier(offset)?.parity != (self.value(phase, lane) & 1 == 1) {
                results[lane] = 1;
                match passed.last_mut().filter(|(other, _)| *other == offset) {
                    Some((_, lanes)) => *lanes |= 1 << lane,
                    None => passed.push((offset, 1 << lane)),
                }
            } else if suspends && !self.grid.schedule.times_out {
                return Ok(Flow::Blocked(Wait::Mbarrier { offset }));
            } else {
                unfinished = Some(offset);
            }
        }
        for (offset, lanes) in passed {
            self.on_mbarrier_wait(SharedPointer { rank: self.warp.rank, offset }, lanes)?;
        }
        if let Some(offset) = unfinished {
            self.poll(Wait::Mbarrier { offset });
        }
        self.warp.registers.write(result, self.active, &results);
        Ok(Flow::Next)
    }
}
