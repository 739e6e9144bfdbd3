//! Addresses, and a thread's own loads, stores and atomics.

use crate::finding::{Finding, FindingKind, Outcome, fault};
use crate::machine::state::warp::Wait;
use crate::machine::turn::Turn;
use crate::memory::space::{PARAM_BASE, Pointer, RANK_SHIFT, SharedPointer, Space};
use crate::memory::{set_word, word};
use crate::program::{Access, Address, Source, lanes_of};

/// The widest access: eight 64-bit elements.
const MAX_BYTES: usize = 64;

impl Turn<'_, '_> {
    /// Evaluates an address operand for one lane, and checks its `alignment`, which is a power of two.
    #[inline(always)]
    pub fn pointer(&self, address: Address, lane: usize, alignment: usize) -> Outcome<Pointer> {
        let value = self.value(address.base, lane).wrapping_add(address.offset);
        if value & (alignment as u64 - 1) != 0 {
            fault!(Misaligned, "lane {lane} uses the address {value:#x}, which is not a multiple of {alignment}");
        }
        self.resolve(address.space, value)
    }

    #[inline(always)]
    pub fn resolve(&self, space: Space, address: u64) -> Outcome<Pointer> {
        let short = address as u32;
        let shared = SharedPointer { rank: (short >> RANK_SHIFT) as usize, offset: short & ((1 << RANK_SHIFT) - 1) };
        Ok(match space {
            Space::Generic => match Space::of(address) {
                Space::Cluster => Pointer::Shared(shared),
                Space::Local => Pointer::Local(address - Space::Local.window()),
                _ => Pointer::Device(address),
            },
            Space::Global | Space::Constant => Pointer::Device(address),
            Space::Cluster => Pointer::Shared(shared),
            Space::Shared if shared.rank == 0 || shared.rank == self.warp.rank => {
                Pointer::Shared(SharedPointer { rank: self.warp.rank, ..shared })
            }
            Space::Shared => fault!(OutOfBounds, "the address {short:#x} is not in the block's own shared memory"),
            Space::Param if Space::of(address) == Space::Param => Pointer::Device(address),
            Space::Param if u64::from(short) >= PARAM_BASE => Pointer::Device(Space::Param.window() + u64::from(short)),
            Space::Local | Space::Param => Pointer::Local(short.into()),
        })
    }

    pub fn shared_pointer(&self, address: Address, lane: usize, alignment: usize) -> Outcome<SharedPointer> {
        match self.pointer(address, lane, alignment)? {
            Pointer::Shared(ptr) => Ok(ptr),
            _ => fault!(IllegalInstruction, "lane {lane} gives an address outside shared memory, where one is needed"),
        }
    }

    /// Every read by a thread passes through here.
    #[inline]
    pub fn load(&mut self, ptr: Pointer, lane: usize, to: &mut [u8]) -> Outcome {
        self.count(ptr, lane, to.len(), false);
        to.copy_from_slice(self.peek(ptr, lane, to.len())?);
        if self.grid.checker.is_on {
            self.on_load(ptr, lane, to);
        }
        Ok(())
    }

    /// Loads a length that the PTX chose. The bounds are checked first, so a wild length allocates nothing.
    pub fn load_vec(&mut self, ptr: Pointer, lane: usize, len: usize) -> Outcome<Vec<u8>> {
        let mut bytes = vec![0; self.peek(ptr, lane, len)?.len()];
        self.load(ptr, lane, &mut bytes).map(|()| bytes)
    }

    #[inline(always)]
    fn count(&mut self, ptr: Pointer, lane: usize, len: usize, writes: bool) {
        self.grid.summary.count(ptr, len, writes);
        if let Some(profiler) = &mut self.grid.profiler {
            profiler.note(ptr, len as u64);
        }
        if let Pointer::Shared(at) = ptr
            && len <= MAX_BYTES
        {
            self.grid.banks.note(lane, at.offset, len);
        }
    }

    #[inline(always)]
    fn peek(&mut self, ptr: Pointer, lane: usize, len: usize) -> Outcome<&[u8]> {
        match ptr {
            Pointer::Device(address) => self.grid.memory.read(address, len),
            Pointer::Shared(ptr) => self.cluster.shared(self.warp.rank, ptr.rank)?.read(ptr.offset, len),
            Pointer::Local(address) => self.local(address, lane, len).map(|bytes| &*bytes),
        }
    }

    /// Every write by a thread passes through here.
    #[inline]
    pub fn store(&mut self, ptr: Pointer, lane: usize, bytes: &[u8]) -> Outcome {
        let target = match ptr {
            Pointer::Device(address) => self.grid.memory.write(address, bytes.len())?,
            Pointer::Shared(ptr) => self.cluster.shared(self.warp.rank, ptr.rank)?.write(ptr.offset, bytes.len())?,
            Pointer::Local(address) => self.local(address, lane, bytes.len())?,
        };
        let is_redundant = target == bytes;
        if !is_redundant {
            target.copy_from_slice(bytes);
            if !matches!(ptr, Pointer::Local(_)) {
                self.grid.schedule.change();
            }
        }
        self.count(ptr, lane, bytes.len(), true);
        if self.grid.checker.is_on {
            self.on_store(ptr, lane, bytes.len(), is_redundant);
        }
        Ok(())
    }

    fn local(&mut self, address: u64, lane: usize, len: usize) -> Outcome<&mut [u8]> {
        let stack = &mut self.warp.stacks[lane].bytes;
        let size = stack.len();
        stack.get_mut(address as usize..).and_then(|rest| rest.get_mut(..len)).ok_or_else(|| {
            let message = format!("lane {lane} accesses {len} bytes at offset {address} of its {size}-byte stack");
            Finding::new(FindingKind::OutOfBounds, message)
        })
    }

    pub fn access(&mut self, access: &Access) -> Outcome {
        let mut buffer = [0; MAX_BYTES];
        for lane in lanes_of(self.active) {
            match *access {
                Access::Load { ref results, address, ty, polls } => {
                    let size = ty.bytes() as usize;
                    let ptr = self.pointer(address, lane, size * results.len())?;
                    self.load(ptr, lane, &mut buffer[..size * results.len()])?;
                    for (at, &register) in results.iter().enumerate() {
                        let value = word(&buffer[at * size..][..size]);
                        self.warp.registers.set(register, lane, if ty.is_signed() { ty.extend(value) } else { value });
                    }
                    self.on_results(results, lane, size, ty.is_signed());
                    if polls {
                        self.poll(Wait::Memory(ptr));
                    }
                }
                Access::Store { address, ref values, ty } => {
                    let size = ty.bytes() as usize;
                    for (at, &value) in values.iter().enumerate() {
                        set_word(&mut buffer[at * size..][..size], self.value(value, lane));
                    }
                    let bytes = &buffer[..size * values.len()];
                    self.on_values(values, lane, size);
                    self.store(self.pointer(address, lane, bytes.len())?, lane, bytes)?;
                }
                Access::Zero { address, bytes } => {
                    let (at, len) = (self.shared_pointer(address, lane, 8)?, self.value(bytes, lane) as u32 as usize);
                    self.block().shared.range("write", at.offset, len)?;
                    self.store(Pointer::Shared(at), lane, &vec![0; len])?;
                }
                Access::WideSwap { ref results, address, ref expected, ref values } => {
                    let whole = |halves: &[Source]| {
                        halves.iter().rfold(0, |all, &half| all << 64 | u128::from(self.value(half, lane)))
                    };
                    let operands = [values, expected.as_deref().unwrap_or_default()];
                    let (expected, new) = (expected.as_deref().map(whole), whole(values));
                    let (ptr, mut old) = (self.pointer(address, lane, 16)?, [0; 16]);
                    self.load(ptr, lane, &mut old)?;
                    self.on_atomic(results, operands, lane, old.len());
                    let swaps = expected.is_none_or(|expected| expected.to_le_bytes() == old);
                    self.store(ptr, lane, &if swaps { new.to_le_bytes() } else { old })?;
                    for (&to, half) in results.iter().zip(old.chunks(8)) {
                        self.warp.registers.set(to, lane, word(half));
                    }
                    self.poll(Wait::Memory(ptr));
                }
                Access::Atomic { ref results, address, ref values, second, ty, ref op } => {
                    let size = ty.bytes() as usize;
                    let bytes = &mut buffer[..size * values.len()];
                    let ptr = self.pointer(address, lane, bytes.len())?;
                    self.load(ptr, lane, bytes)?;
                    self.on_atomic(results, [values, &[second]], lane, bytes.len());
                    let mut before = [0; 8];
                    for ((&value, element), old) in values.iter().zip(bytes.chunks_exact_mut(size)).zip(&mut before) {
                        *old = word(element);
                        set_word(element, op(*old, self.value(value, lane), self.value(second, lane)));
                    }
                    self.store(ptr, lane, bytes)?;
                    results.iter().zip(before).for_each(|(&result, old)| self.warp.registers.set(result, lane, old));
                    if !results.is_empty() {
                        self.poll(Wait::Memory(ptr));
                    }
                }
            }
        }
        Ok(())
    }
}
