//! Carries taint between registers and memory. A load leaves its bytes' causes *in transit*, and a store takes them.

use super::access::Spans;
use crate::check::findings::{Cause, Sink};
use crate::check::race::CHUNK_BYTES;
use crate::check::taint::{ByteTaint, Taint};
use crate::machine::turn::Turn;
use crate::memory::POISON;
use crate::memory::space::Pointer;
use crate::program::{Access, Matrix, Op, Register, Source};

impl Turn<'_, '_> {
    #[inline]
    fn memory_taint(&mut self, ptr: Pointer, lane: usize) -> Option<(&mut ByteTaint, usize)> {
        match ptr {
            Pointer::Shared(at) => Some((&mut self.cluster.blocks[at.rank].checker.taint, at.offset as usize)),
            Pointer::Local(address) => Some((&mut self.warp.checker.taint.local[lane], address as usize)),
            Pointer::Device(_) => None,
        }
    }

    /// Adds a cause to one of the `len` bytes in transit.
    pub(super) fn taint_byte(&mut self, index: usize, len: usize, cause: Cause) {
        if cause.is_some() {
            let taint = &mut self.warp.checker.taint;
            taint.in_transit.resize(len, Cause::NONE);
            taint.in_transit[index] = self.grid.checker.findings.union(taint.in_transit[index], cause);
            taint.is_tracked = true;
        }
    }

    /// Whatever took the last load's bytes does not follow taint, so it counts as using them.
    #[inline]
    pub fn drop_in_transit(&mut self) {
        if !self.warp.checker.taint.in_transit.is_empty() {
            let causes = self.take_in_transit();
            let cause = self.union(causes);
            self.reach(cause, Sink::Operand);
        }
    }

    #[inline]
    pub fn take_in_transit(&mut self) -> Vec<Cause> {
        std::mem::take(&mut self.warp.checker.taint.in_transit)
    }

    /// Taints a load's bytes that hold a tainted value, that a replay knows to be racy, or that nothing has written.
    #[inline]
    pub(super) fn taint_load(&mut self, ptr: Pointer, lane: usize, bytes: &[u8]) {
        if let Some((memory, offset)) = self.memory_taint(ptr, lane).filter(|(memory, _)| !memory.is_empty()) {
            for (index, cause) in memory.get(offset, bytes.len()).to_vec().into_iter().enumerate() {
                self.taint_byte(index, bytes.len(), cause);
            }
        }
        if self.grid.checker.replay.is_running {
            self.taint_racy(ptr, lane, bytes.len());
        }
        if bytes.contains(&POISON) {
            self.taint_unwritten(ptr, bytes);
        }
    }

    #[cold]
    fn taint_racy(&mut self, ptr: Pointer, lane: usize, len: usize) {
        let (Some(start), clocks) = (ptr.flat(), &self.warp.checker.clocks) else { return };
        let (agent, time) = (clocks.agent, clocks.time);
        for base in (start - start % CHUNK_BYTES..start + len as u64).step_by(CHUNK_BYTES as usize) {
            let loads = self.grid.checker.replay.loads.get(&(agent, base)).into_iter().flatten();
            let racy = loads.filter(|it| it.lane == lane && it.times.contains(&time));
            for (bytes, cause) in racy.map(|it| (it.bytes, it.cause)).collect::<Vec<_>>() {
                self.taint_chunk(base, bytes, start, len, cause);
            }
        }
    }

    /// Adds a cause to the `bytes` of the chunk at `base`, as far as they lie in a load of `len` bytes at `start`.
    pub(super) fn taint_chunk(&mut self, base: u64, bytes: u16, start: u64, len: usize, cause: Cause) {
        for address in (0..CHUNK_BYTES).filter(|byte| bytes >> byte & 1 == 1).map(|byte| base + byte) {
            if (start..start + len as u64).contains(&address) {
                self.taint_byte((address - start) as usize, len, cause);
            }
        }
    }

    /// An element counts only if none of its bytes was written, because a struct's padding never is.
    fn taint_unwritten(&mut self, ptr: Pointer, bytes: &[u8]) {
        let size = match &self.grid.program.instructions[self.path.pc as usize].op {
            Op::Access(Access::Load { ty, .. } | Access::Atomic { ty, .. }) => ty.bytes() as usize,
            Op::Matrix(Matrix::Load { .. }) => 2,
            _ => bytes.len(),
        };
        for (index, element) in bytes.chunks(size).enumerate() {
            let (offset, in_transit) = (index * size, &self.warp.checker.taint.in_transit);
            let is_racy = in_transit.get(offset).is_some_and(|cause| cause.is_some());
            let is_unwritten = match ptr {
                _ if is_racy || element.iter().any(|&byte| byte != POISON) => false,
                Pointer::Shared(at) => {
                    !self.cluster.blocks[at.rank].checker.shadow.was_written(u64::from(at.offset) + offset as u64, size)
                }
                Pointer::Device(address) => !self.grid.memory.was_written(address + offset as u64, size),
                Pointer::Local(_) => false,
            };
            if is_unwritten {
                let cause = self.suspect_uninitialised();
                (offset..offset + size).for_each(|index| self.taint_byte(index, bytes.len(), cause));
            }
        }
    }

    /// Moves the taint in transit into memory, which for global memory is a sink.
    #[inline]
    pub(super) fn taint_store(&mut self, ptr: Pointer, lane: usize, len: usize) {
        if self.warp.checker.taint.in_transit.is_empty() {
            if let Some((memory, offset)) = self.memory_taint(ptr, lane).filter(|(memory, _)| !memory.is_empty()) {
                memory.clear(offset, len);
            }
            return;
        }
        let mut causes = self.take_in_transit();
        causes.resize(len, Cause::NONE);
        match self.memory_taint(ptr, lane) {
            Some((memory, offset)) => memory.set(offset, &causes),
            None => {
                let cause = self.union(causes);
                self.reach(cause, Sink::GlobalMemory);
            }
        }
    }

    /// The union of the causes in some spans of a block's shared memory, which an asynchronous operation reads.
    pub(super) fn shared_taint(&mut self, rank: usize, spans: Spans) -> Cause {
        let (memory, findings) = (&self.cluster.blocks[rank].checker.taint, &mut self.grid.checker.findings);
        let mut all = Cause::NONE;
        if !memory.is_empty() {
            spans(&mut |offset, len| {
                memory.get(offset as usize, len).iter().for_each(|&it| all = findings.union(all, it))
            });
        }
        all
    }

    /// The taint of a register that is made of bytes with these causes, lowest first.
    pub(super) fn taint_of_bytes(&mut self, causes: &[Cause]) -> Taint {
        let bits = causes.iter().rfold(0, |bits, cause| bits << 8 | if cause.is_some() { 0xFF } else { 0 });
        Taint::new(bits, self.union(causes.iter().copied()))
    }

    /// Moves the taint in transit into a load's results, whose elements have `size` bytes.
    #[inline]
    pub fn on_results(&mut self, results: &[Register], lane: usize, size: usize, is_signed: bool) {
        if !self.warp.checker.taint.in_transit.is_empty() {
            for (&result, causes) in results.iter().zip(self.take_in_transit().chunks(size)) {
                let taint = self.taint_of_bytes(causes);
                self.stage(result, lane, if is_signed && size < 8 { Taint::whole(taint.cause) } else { taint });
            }
        }
    }

    /// Puts the taint of a store's values in transit.
    #[inline]
    pub fn on_values(&mut self, values: &[Source], lane: usize, size: usize) {
        if self.warp.checker.taint.is_tracked {
            for (index, &value) in values.iter().enumerate() {
                let taint = self.taint(value, lane);
                for byte in (0..size).filter(|_| taint.bits != 0) {
                    self.taint_byte(index * size + byte, size * values.len(), taint.of_byte(byte));
                }
            }
        }
    }

    /// Between an atomic's read and its write of `len` bytes: its results get the old taint, and memory the operands' too.
    #[inline]
    pub fn on_atomic(&mut self, results: &[Register], operands: [&[Source]; 2], lane: usize, len: usize) {
        if self.warp.checker.taint.is_tracked {
            let old = self.take_in_transit();
            let old = self.union(old);
            results.iter().for_each(|&result| self.stage(result, lane, Taint::whole(old)));
            let [first, second] = operands.map(|sources| self.cause_in(sources, 1 << lane));
            let new = self.union([first, second, if self.facts().accumulates { old } else { Cause::NONE }]);
            (0..len).for_each(|index| self.taint_byte(index, len, new));
        }
    }
}
