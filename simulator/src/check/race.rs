//! The race detector: shadow memory that holds each byte's recent accesses, and the test of a new access against them.
//!
//! [`RaceCheck::find_conflicts`] is where a race, or a missing proxy fence, is detected.
//!
//! Unordered stores of one value to one address are *twins*, and count as one store: a read needs to come after only one
//! of them, and a write of another value after them all.

use std::collections::HashMap;
use std::rc::Rc;

use smallvec::SmallVec;

use super::Agents;
use super::ordering::{ThreadClock, covers};
use super::record::{Actor, NewAccess, Record};
use crate::program::{Proxy, lanes_of};

pub(crate) const CHUNK_BYTES: u64 = 16;
const PAGE_CHUNKS: usize = 256;
/// Shadow memory keeps this many pages, which cover 64 MiB. A further page evicts the oldest.
const MAX_PAGES: usize = 1 << 14;
const MAX_WRITES: usize = 32;
/// The reads kept for a chunk of shared memory: enough for every warp of a block to read two parts of it.
const MAX_SHARED_READS: usize = 64;
/// The reads kept for a chunk of global memory. Every block of a launch may read an input, so most are forgotten.
const MAX_GLOBAL_READS: usize = 8;
/// How many outcomes a bulk access memoises. A swizzled row interleaves the histories of this many chunks.
const RECENT_OUTCOMES: usize = 8;

/// An earlier access that conflicts with a new one.
pub(crate) struct Conflict {
    pub earlier: Record,
    /// The address of the chunk, and the mask of its bytes that both access.
    pub base: u64,
    pub bytes: u16,
    /// Set if the two accesses are ordered, but no fence for this proxy lies between them.
    pub unfenced: Option<Proxy>,
    pub was_written: bool,
}

#[derive(Clone, Default)]
struct Chunk {
    /// The writes and then the reads, each oldest first. Most chunks of global memory have one or two.
    records: SmallVec<[Record; 2]>,
    writes: u8,
    written_bytes: u16,
}

impl Chunk {
    /// The threads' weak stores that cover all of `bytes`. If there are several, they are twins.
    fn stores_of(&self, bytes: u16) -> impl Iterator<Item = &Record> {
        self.records[..self.writes.into()].iter().filter(move |it| it.is_plain_store() && bytes & !it.bytes == 0)
    }
}

/// The history of one chunk. It is copied on write, so the chunks of a bulk access share one.
type Cell = Option<Rc<Chunk>>;

/// The check of one access against each chunk that it covers.
pub(crate) struct RaceCheck<'a> {
    record: Record,
    proxy: Option<Proxy>,
    is_redundant: bool,
    leaves_record: bool,
    view: ThreadClock<'a>,
    agents: &'a Agents,
    is_shared: bool,
    /// Whether any of the bytes checked so far had been written.
    pub found_data: bool,
    pub conflicts: Vec<Conflict>,
    /// A memo for bulk accesses: the history of a chunk before and after the access, and the bytes accessed.
    outcomes: Vec<(Cell, Cell, u16)>,
}

impl<'a> RaceCheck<'a> {
    #[inline(always)]
    pub fn new(access: NewAccess, view: ThreadClock<'a>, agents: &'a Agents, is_shared: bool) -> Self {
        // Taking the fields one by one lets the compiler build them in place, where a whole `NewAccess` is copied.
        let NewAccess { record, proxy, is_redundant, leaves_record, .. } = access;
        let (found_data, conflicts, outcomes) = (false, Vec::new(), Vec::new());
        Self { record, proxy, is_redundant, leaves_record, view, agents, is_shared, found_data, conflicts, outcomes }
    }

    /// Whether the two accesses need no order, as two atomics whose scopes include each other do not.
    fn may_overlap(&self, earlier: &Record) -> bool {
        let ours = &self.record;
        if let Some((a, b)) = ours.scope.zip(earlier.scope) {
            return self.agents.share(a.min(b), [ours.agent, earlier.agent]);
        }
        match (ours.actor, earlier.actor) {
            _ if !(ours.writes && earlier.writes) => false,
            (Actor::Thread, Actor::Thread) => self.is_redundant,
            // Compilers let spare threads repeat the copies of a tile that is too small for the block.
            (Actor::CpAsync, Actor::CpAsync) => {
                (ours.pc, ours.time) == (earlier.pc, earlier.time)
                    && (ours.agent, ours.lanes) != (earlier.agent, earlier.lanes)
            }
            _ => false,
        }
    }

    /// Whether this store is the twin of one in the chunk's history.
    #[inline]
    fn has_twin(&self, chunk: &Chunk) -> bool {
        let ours = &self.record;
        self.is_redundant && ours.is_plain_store() && chunk.stores_of(ours.bytes).any(|it| !self.view.happens_after(it))
    }

    /// Fails unless `earlier` happens before this access. If only a proxy fence is missing, the error names the proxy.
    #[inline(always)]
    fn follows(&self, earlier: &Record) -> Result<(), Option<Proxy>> {
        let is_fenced = |proxy| self.view.clock.is_some_and(|clock| covers(&clock.fenced[proxy as usize], earlier));
        match self.proxy {
            _ if !self.view.happens_after(earlier) => Err(None),
            Some(proxy) if earlier.actor == Actor::Thread && !is_fenced(proxy) => Err(Some(proxy)),
            _ => Ok(()),
        }
    }

    /// Collects the records that conflict with this access and do not happen before it, or lack a fence, latest first.
    #[inline]
    fn find_conflicts(&mut self, chunk: &Chunk, base: u64, has_twin: bool) {
        let Record { writes, bytes, .. } = self.record;
        let candidates = if writes && !has_twin { &chunk.records } else { &chunk.records[..chunk.writes.into()] };
        for earlier in candidates.iter().rev().filter(|earlier| earlier.bytes & bytes != 0) {
            if !self.may_overlap(earlier)
                && let Err(unfenced) = self.follows(earlier)
            {
                self.add_conflict(chunk, earlier, base, unfenced);
            }
        }
    }

    #[cold]
    fn add_conflict(&mut self, chunk: &Chunk, earlier: &Record, base: u64, unfenced: Option<Proxy>) {
        let bytes = earlier.bytes & self.record.bytes;
        let follows_any_lane = |twin: &Record| {
            lanes_of(twin.lanes).any(|lane| self.follows(&Record { lanes: 1 << lane, ..*twin }).is_ok())
        };
        if self.record.writes || !earlier.is_plain_store() || !chunk.stores_of(bytes).any(follows_any_lane) {
            let was_written = chunk.written_bytes & bytes != 0;
            self.conflicts.push(Conflict { earlier: *earlier, base, bytes, unfenced, was_written });
        }
    }

    /// Adds this access to the history of a chunk.
    #[inline]
    fn add(&self, chunk: &mut Chunk, has_twin: bool) {
        let ours = self.record;
        if ours.writes && !has_twin {
            // A weak write replaces the records before it: whatever races with one of those races with the write too.
            chunk.records.retain_mut(|earlier| {
                if ours.scope.is_none()
                    || (earlier.agent, earlier.lanes, earlier.scope) == (ours.agent, ours.lanes, ours.scope)
                {
                    earlier.bytes &= !ours.bytes;
                }
                earlier.bytes != 0
            });
            chunk.writes = chunk.records.partition_point(|record| record.writes) as u8;
            chunk.written_bytes |= ours.bytes;
        }
        let writes = usize::from(chunk.writes);
        let max_reads = if self.is_shared { MAX_SHARED_READS } else { MAX_GLOBAL_READS };
        let (same_kind, limit) =
            if ours.writes { (0..writes, MAX_WRITES) } else { (writes..chunk.records.len(), max_reads) };
        let is_alike =
            |other: &&mut Record| (other.agent, other.bytes, other.scope) == (ours.agent, ours.bytes, ours.scope);
        for other in chunk.records[same_kind.clone()].iter_mut().rev().filter(is_alike) {
            if other.time == ours.time && other.pc == ours.pc {
                other.lanes |= ours.lanes;
                return;
            } else if other.lanes & !ours.lanes == 0 {
                *other = ours;
                return;
            }
        }
        if same_kind.len() < limit {
            chunk.records.insert(same_kind.end, ours);
            chunk.writes += u8::from(ours.writes);
        } else {
            // Keep the oldest record, which is often the only one of its kind, such as the store that clears a counter.
            chunk.records[same_kind.start + 1..same_kind.end].rotate_left(1);
            chunk.records[same_kind.end - 1] = ours;
        }
    }

    #[inline]
    fn visit(&mut self, cell: &mut Cell, base: u64) {
        let bytes = self.record.bytes;
        let address = |cell: &Cell| cell.as_ref().map(Rc::as_ptr);
        let mut recent = self.outcomes.iter().rev().take(RECENT_OUTCOMES);
        if let Some((_, after, _)) = recent.find(|outcome| (address(&outcome.0), outcome.2) == (address(cell), bytes)) {
            return cell.clone_from(after);
        }
        let has_twin = cell.as_ref().is_some_and(|chunk| self.has_twin(chunk));
        if let Some(chunk) = cell {
            self.find_conflicts(chunk, base, has_twin);
            self.found_data |= chunk.written_bytes & bytes != 0;
        }
        let before = (!matches!(self.record.actor, Actor::Thread | Actor::CpAsync)).then(|| cell.clone());
        let replaces_all = self.record.writes && self.record.scope.is_none() && bytes == u16::MAX;
        match self.outcomes.last() {
            Some((_, after, u16::MAX)) if replaces_all && self.leaves_record => cell.clone_from(after),
            _ if self.leaves_record => self.add(Rc::make_mut(cell.get_or_insert_default()), has_twin),
            _ => {}
        }
        self.outcomes.extend(before.map(|before| (before, cell.clone(), bytes)));
    }
}

/// The access history of global memory, or of one block's shared memory.
#[derive(Default)]
pub(crate) struct ShadowMemory {
    pages: Vec<(u64, Box<[Cell; PAGE_CHUNKS]>)>,
    slots: HashMap<u64, usize>,
    last_slot: usize,
    pages_made: usize,
}

impl ShadowMemory {
    #[inline]
    fn cell(&mut self, chunk: u64) -> &mut Cell {
        let page = chunk / PAGE_CHUNKS as u64;
        if self.pages.get(self.last_slot).is_none_or(|(number, _)| *number != page) {
            self.last_slot = self.slots.get(&page).copied().unwrap_or_else(|| self.add_page(page));
        }
        &mut self.pages[self.last_slot].1[chunk as usize % PAGE_CHUNKS]
    }

    fn add_page(&mut self, page: u64) -> usize {
        let (slot, fresh) = (self.pages_made % MAX_PAGES, (page, Box::new([const { None }; PAGE_CHUNKS])));
        match self.pages.get_mut(slot) {
            Some(oldest) => drop(self.slots.remove(&std::mem::replace(oldest, fresh).0)),
            None => self.pages.push(fresh),
        }
        self.slots.insert(page, slot);
        self.pages_made += 1;
        slot
    }

    /// Checks and records an access to `len` bytes at `address`.
    #[inline]
    pub fn access(&mut self, check: &mut RaceCheck, mut address: u64, len: usize) {
        let end = address.saturating_add(len as u64);
        while address < end {
            let first = address % CHUNK_BYTES;
            let count = (CHUNK_BYTES - first).min(end - address);
            check.record.bytes = (((1_u32 << count) - 1) << first) as u16;
            check.visit(self.cell(address / CHUNK_BYTES), address - first);
            address += count;
        }
    }

    /// Whether any of `len` bytes at `address` has been written.
    pub fn was_written(&mut self, address: u64, len: usize) -> bool {
        (address..address + len as u64).any(|byte| {
            self.cell(byte / CHUNK_BYTES).as_ref().is_some_and(|it| it.written_bytes >> (byte % CHUNK_BYTES) & 1 == 1)
        })
    }
}
