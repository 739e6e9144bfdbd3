//! The `tcgen05` instructions that allocate tensor memory, move it to and from registers, and synchronise.
//!
//! Every instruction takes effect when it is issued. For the checker it stays in flight until a commit or a wait covers it.

use crate::check::tensor_memory::Operation;
use crate::finding::{Outcome, fault};
use crate::machine::state::warp::{WARPGROUP_WARPS, Wait};
use crate::machine::turn::{Flow, Turn};
use crate::memory::space::{Pointer, SharedPointer};
use crate::memory::tensor::{BAND_LANES, LANES, Patch};
use crate::program::{Address, Mbarrier, Register, SINK, Source, Tcgen05, Transfer, lanes_of};
use crate::tensor_core::LoadShape;

/// The lanes of tensor memory that one warp of a warpgroup reaches.
const WARP_LANES: u32 = LANES / WARPGROUP_WARPS as u32;

/// A lane and a column of tensor memory.
#[derive(Clone, Copy)]
pub(super) struct Corner {
    pub lane: u32,
    pub column: u32,
}

impl Corner {
    pub fn of(address: u64) -> Self {
        Self { lane: address as u32 >> 16, column: (address as u16).into() }
    }
}

impl Turn<'_, '_> {
    pub fn tcgen05(&mut self, instruction: &Tcgen05) -> Outcome<Flow> {
        let is_by_threads = matches!(
            instruction,
            Tcgen05::FenceBefore | Tcgen05::FenceAfter | Tcgen05::Commit { .. } | Tcgen05::Copy(_) | Tcgen05::Mma(_)
        );
        if !is_by_threads && let Some(blocked) = self.await_whole_warp()? {
            return Ok(blocked);
        }
        if instruction.is_pair() == Some(true) && self.warp.rank | 1 >= self.cluster.blocks.len() {
            fault!(
                IllegalInstruction,
                "`.cta_group::2` needs a CTA pair, and the cluster has {} blocks",
                self.cluster.blocks.len()
            );
        }
        match *instruction {
            Tcgen05::Alloc { slot, columns, is_pair } => return self.allocate(slot, columns, is_pair),
            Tcgen05::Dealloc { is_pair: true, .. } if !self.meets_peer() => return Ok(Flow::Blocked(Wait::Peer)),
            Tcgen05::Dealloc { address, columns, .. } => {
                let address = self.uniform(address, "`tcgen05.dealloc` different addresses")? as u32;
                let count = self.value(columns, 0) as u32;
                self.block().tensor.free(address, count)?;
                self.on_tensor_access(
                    Operation::Dealloc,
                    self.warp.rank,
                    Patch::new(0..LANES, address..address + count),
                    true,
                );
                self.grid.schedule.change();
            }
            Tcgen05::Relinquish { .. } => self.block().tensor.is_relinquished = true,
            Tcgen05::Load { at, ref results } => self.load_tensor(at, results)?,
            Tcgen05::Store { at, ref values } => self.store_tensor(at, values)?,
            Tcgen05::Wait { for_stores } => self.on_tensor_wait(for_stores),
            Tcgen05::FenceBefore => self.on_fence_before(),
            Tcgen05::FenceAfter => self.warp.checker.clocks.fence_tensor_memory(self.active),
            Tcgen05::Commit { barrier, multicast, .. } => {
                lanes_of(self.active).try_for_each(|lane| self.commit(lane, barrier, multicast))?;
            }
            Tcgen05::Copy(ref copy) => self.in_each_lane(|turn| turn.copy_to_tensor(copy))?,
            Tcgen05::Mma(ref mma) => self.in_each_lane(|turn| turn.multiply_in_tensor(mma))?,
        }
        if !is_by_threads {
            self.on_warp_sync(self.active);
        }
        Ok(Flow::Next)
    }

    /// Runs an instruction that each active lane issues by itself.
    fn in_each_lane(&mut self, issue: impl Fn(&mut Self) -> Outcome) -> Outcome {
        let active = self.active;
        let outcome = lanes_of(active).try_for_each(|lane| {
            self.active = 1 << lane;
            issue(self)
        });
        self.active = active;
        outcome
    }

    /// Whether the other block of the pair has begun this allocation or deallocation too. The hardware may wait for it.
    fn meets_peer(&mut self) -> bool {
        if !matches!(self.path.wait, Some(Wait::Peer | Wait::Columns(_))) {
            self.block().tensor.collectives += 1;
            self.grid.schedule.change();
        }
        self.cluster.blocks[self.warp.rank ^ 1].tensor.collectives >= self.block().tensor.collectives
    }

    fn allocate(&mut self, slot: Address, columns: Source, is_pair: bool) -> Outcome<Flow> {
        if is_pair && !self.meets_peer() {
            return Ok(Flow::Blocked(Wait::Peer));
        }
        let count = self.uniform(columns, "`tcgen05.alloc` different sizes")? as u32;
        let (warp, pc) = (self.warp.index, self.path.pc);
        let Some(first) = self.block().tensor.allocate(count, warp, pc)? else {
            return Ok(Flow::Blocked(Wait::Columns(count)));
        };
        self.store(Pointer::Shared(self.shared_pointer(slot, 0, 4)?), 0, &first.to_le_bytes())?;
        self.on_warp_sync(self.active);
        self.grid.schedule.change();
        Ok(Flow::Next)
    }

    /// Where a load or a store of `registers` starts, and the patches that it touches.
    fn locate(&mut self, at: Transfer, registers: usize, verb: &str) -> Outcome<(Corner, Vec<Patch>)> {
        let address = self.uniform(at.address.base, "different addresses in tensor memory")?;
        let Corner { lane, column } = Corner::of(address.wrapping_add(at.address.offset));
        let own = (self.warp.index % WARPGROUP_WARPS) as u32 * WARP_LANES;
        // The hardware takes the quarter from the warp, so an address may leave it out.
        let first = if lane < WARP_LANES { own + lane } else { lane };
        if first < own || first + at.shape.lanes() > own + WARP_LANES || !first.is_multiple_of(BAND_LANES) {
            let (count, index, last) = (at.shape.lanes(), self.warp.index, own + WARP_LANES - 1);
            fault!(
                OutOfBounds,
                "a {verb} of {count} lanes of tensor memory from lane {lane}; warp {index} reaches lanes {own} to {last}"
            );
        }
        let (split, threads_a_lane) = match at.shape {
            LoadShape::Halves { split } => (Some(u32::from(split)), 1),
            shape => (None, 32 / shape.lanes()),
        };
        let count = (registers as u32 * threads_a_lane) << u32::from(at.is_packed);
        let starts = std::iter::once(column).chain(split.map(|split| column + split));
        let patches: Vec<_> =
            starts.map(|start| Patch::new(first..first + at.shape.lanes(), start..start + count)).collect();
        patches.iter().try_for_each(|patch| self.block().tensor.require(verb, &patch.columns))?;
        Ok((Corner { lane: first, column }, patches))
    }

    /// The lane and the column of one register of a load or a store.
    fn cell(at: Transfer, corner: Corner, thread: usize, register: usize) -> (usize, usize) {
        let (lane, column) = at.shape.place(thread as u32, register as u32, 1 + u32::from(at.is_packed));
        ((corner.lane + lane) as usize, (corner.column + column) as usize)
    }

    fn load_tensor(&mut self, at: Transfer, results: &[Register]) -> Outcome {
        let (corner, patches) = self.locate(at, results.len(), "load")?;
        let cells = &self.cluster.blocks[self.warp.rank].tensor.cells;
        for (register, result) in results.iter().enumerate() {
            self.warp.registers.0[result.row as usize] = std::array::from_fn(|thread| {
                let (lane, column) = Self::cell(at, corner, thread, register);
                if at.is_packed {
                    cells[column][lane] & 0xFFFF | cells[column + 1][lane] << 16
                } else {
                    cells[column][lane]
                }
            });
        }
        self.on_tensor_load(patches, results, &|thread, register| Self::cell(at, corner, thread, register));
        Ok(())
    }

    fn store_tensor(&mut self, at: Transfer, values: &[Source]) -> Outcome {
        let (corner, patches) = self.locate(at, values.len(), "store")?;
        for (register, &value) in values.iter().enumerate() {
            let words = self.row(value);
            let cells = &mut self.block().tensor.cells;
            for (thread, word) in words.into_iter().enumerate() {
                let (lane, column) = Self::cell(at, corner, thread, register);
                if at.is_packed {
                    (cells[column][lane], cells[column + 1][lane]) = (word & 0xFFFF, word >> 16);
                } else {
                    cells[column][lane] = word;
                }
            }
        }
        self.on_tensor_store(patches, values, &|thread, register| Self::cell(at, corner, thread, register));
        Ok(())
    }

    fn commit(&mut self, lane: usize, barrier: Address, multicast: Option<Source>) -> Outcome {
        let at = self.shared_pointer(barrier, lane, 8)?;
        let ranks = multicast.map_or(1 << (at.rank % 32), |mask| (self.value(mask, lane) as u16).into());
        let (count, expected_bytes) = (Source::Constant(1), Source::Constant(0));
        let arrival = Mbarrier::Arrive { state: SINK, count, expected_bytes, drops: false };
        self.grid.schedule.change();
        lanes_of(ranks).try_for_each(|rank| {
            self.on_commit(SharedPointer { rank, ..at }, lane)?;
            self.update_mbarrier(SharedPointer { rank, ..at }, lane, &arrival)
        })
    }
}
