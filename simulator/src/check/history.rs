//! The accesses that each byte has had, and whether a new one conflicts with them.

use std::collections::HashMap;
use std::rc::Rc;

use super::Agents;
use super::threads::{View, covers};
use crate::program::{Proxy, Scope};

const CHUNK_BYTES: u64 = 16;
const PAGE_CHUNKS: usize = 256;
/// With these, the history of global memory covers the 64 MiB that were first touched most recently.
const MAX_PAGES: usize = 1 << 14;
const MAX_WRITES: usize = 32;
/// A swizzled row interleaves the histories of this many chunks.
const RECENT_OUTCOMES: usize = 8;

/// What made an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Actor {
    Thread,
    Wgmma,
    /// `cp.async`
    SmallCopy,
    /// A bulk copy in a commit group.
    GroupCopy,
    /// A copy that signals an mbarrier.
    SignalledCopy,
}

/// An access to some bytes of a chunk, by some lanes of an agent.
#[derive(Clone, Copy)]
pub(crate) struct Record {
    pub agent: u32,
    pub lanes: u32,
    pub time: u32,
    pub pc: u32,
    pub bytes: u16,
    /// The block, by its rank in the agent's cluster, and the warp that ran the instruction.
    pub rank: u8,
    pub warp: u8,
    pub actor: Actor,
    pub writes: bool,
    /// That of an atomic, volatile, relaxed, acquiring or releasing access.
    pub scope: Option<Scope>,
}

/// An earlier access that a new one must not meet.
pub(crate) struct Conflict {
    pub earlier: Record,
    pub address: u64,
    /// The two are ordered, but no fence for this proxy lies between them.
    pub unfenced: Option<Proxy>,
    pub was_written: bool,
}

#[derive(Clone, Default)]
struct Chunk {
    /// The writes and then the reads, each oldest first.
    records: Vec<Record>,
    writes: u8,
    written_bytes: u16,
}

/// The chunks of a bulk access share one history.
type Cell = Option<Rc<Chunk>>;

/// One access on its way over the chunks that it touches.
pub(crate) struct Pass<'a> {
    pub record: Record,
    view: View<'a>,
    agents: &'a Agents,
    /// The proxy that it reads through, unless that is the generic one.
    pub proxy: Option<Proxy>,
    /// It stores what is there already, as do threads that hold copies of one value.
    pub is_redundant: bool,
    pub leaves_record: bool,
    /// Whether any byte so far had been written.
    pub found_data: bool,
    /// For the last chunks that differed, the history before and after, and the bytes touched.
    outcomes: Vec<(Cell, Cell, u16)>,
}

impl<'a> Pass<'a> {
    pub fn new(record: Record, view: View<'a>, agents: &'a Agents) -> Self {
        Self {
            record,
            view,
            agents,
            proxy: None,
            is_redundant: false,
            leaves_record: true,
            found_data: false,
            outcomes: Vec::new(),
        }
    }

    fn may_overlap(&self, earlier: &Record) -> bool {
        let ours = &self.record;
        if let Some((a, b)) = ours.scope.zip(earlier.scope) {
            return self.agents.share(a.min(b), [ours.agent, earlier.agent]);
        }
        match (ours.actor, earlier.actor) {
            _ if !(ours.writes && earlier.writes) => false,
            (Actor::Thread, Actor::Thread) => self.is_redundant,
            // Compilers let spare threads repeat the copies of a tile that is too small for the block.
            (Actor::SmallCopy, Actor::SmallCopy) => {
                (ours.pc, ours.time) == (earlier.pc, earlier.time)
                    && (ours.agent, ours.lanes) != (earlier.agent, earlier.lanes)
            }
            _ => false,
        }
    }

    #[inline]
    fn check(&self, chunk: &Chunk, base: u64) -> Result<(), Conflict> {
        let ours = &self.record;
        let rivals = if ours.writes { &chunk.records } else { &chunk.records[..chunk.writes.into()] };
        for earlier in rivals.iter().rev().filter(|earlier| earlier.bytes & ours.bytes != 0) {
            if self.may_overlap(earlier) {
                continue;
            }
            let is_fenced = |proxy| self.view.clock.is_some_and(|clock| covers(&clock.fenced[proxy as usize], earlier));
            let unfenced = match self.proxy {
                _ if !self.view.knows(earlier) => None,
                Some(proxy) if earlier.actor == Actor::Thread && !is_fenced(proxy) => Some(proxy),
                _ => continue,
            };
            let bytes = earlier.bytes & ours.bytes;
            let (address, was_written) = (base + u64::from(bytes.trailing_zeros()), chunk.written_bytes & bytes != 0);
            return Err(Conflict { earlier: *earlier, address, unfenced, was_written });
        }
        Ok(())
    }

    #[inline]
    fn add(&self, chunk: &mut Chunk, max_reads: usize) {
        let ours = self.record;
        if ours.writes {
            // Whatever conflicts with an access that a plain write comes after conflicts with the write too.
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
        let (kin, limit) = if ours.writes { (0..writes, MAX_WRITES) } else { (writes..chunk.records.len(), max_reads) };
        let is_alike =
            |other: &&mut Record| (other.agent, other.bytes, other.scope) == (ours.agent, ours.bytes, ours.scope);
        for other in chunk.records[kin.clone()].iter_mut().rev().filter(is_alike) {
            if other.time == ours.time && other.pc == ours.pc {
                other.lanes |= ours.lanes;
                return;
            } else if other.lanes & !ours.lanes == 0 {
                *other = ours;
                return;
            }
        }
        if kin.len() < limit {
            chunk.records.insert(kin.end, ours);
            chunk.writes += u8::from(ours.writes);
        } else {
            // The oldest stays, as it is often the only one of its kind: the store that atomics then add to.
            chunk.records[kin.start + 1..kin.end].rotate_left(1);
            chunk.records[kin.end - 1] = ours;
        }
    }

    #[inline]
    fn visit(&mut self, cell: &mut Cell, base: u64, max_reads: usize) -> Result<(), Conflict> {
        let bytes = self.record.bytes;
        let address = |cell: &Cell| cell.as_ref().map(Rc::as_ptr);
        let mut recent = self.outcomes.iter().rev().take(RECENT_OUTCOMES);
        if let Some((_, after, _)) = recent.find(|outcome| (address(&outcome.0), outcome.2) == (address(cell), bytes)) {
            cell.clone_from(after);
            return Ok(());
        }
        if let Some(chunk) = cell {
            self.check(chunk, base)?;
            self.found_data |= chunk.written_bytes & bytes != 0;
        }
        let before = (!matches!(self.record.actor, Actor::Thread | Actor::SmallCopy)).then(|| cell.clone());
        let replaces_all = self.record.writes && self.record.scope.is_none() && bytes == u16::MAX;
        match self.outcomes.last() {
            Some((_, after, u16::MAX)) if replaces_all && self.leaves_record => cell.clone_from(after),
            _ if self.leaves_record => self.add(Rc::make_mut(cell.get_or_insert_default()), max_reads),
            _ => {}
        }
        self.outcomes.extend(before.map(|before| (before, cell.clone(), bytes)));
        Ok(())
    }
}

/// The history of one address space.
pub(crate) struct History {
    max_reads: usize,
    pages: Vec<(u64, Box<[Cell; PAGE_CHUNKS]>)>,
    slots: HashMap<u64, usize>,
    last_slot: usize,
    pages_made: usize,
}

impl History {
    /// Keeps up to `max_reads` reads of each chunk.
    pub fn new(max_reads: usize) -> Self {
        Self { max_reads, pages: Vec::new(), slots: HashMap::new(), last_slot: 0, pages_made: 0 }
    }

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

    #[inline]
    pub fn touch(&mut self, pass: &mut Pass, mut address: u64, len: usize) -> Result<(), Conflict> {
        let (end, max_reads) = (address.saturating_add(len as u64), self.max_reads);
        while address < end {
            let first = address % CHUNK_BYTES;
            let count = (CHUNK_BYTES - first).min(end - address);
            pass.record.bytes = (((1_u32 << count) - 1) << first) as u16;
            pass.visit(self.cell(address / CHUNK_BYTES), address - first, max_reads)?;
            address += count;
        }
        Ok(())
    }
}
