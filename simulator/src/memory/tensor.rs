//! One block's tensor memory (TMEM): 128 lanes by 512 columns of 32 bits, allocated by the column.

use std::ops::Range;

use super::POISON;
use crate::finding::{Outcome, fault};

pub(crate) const LANES: u32 = 128;
pub(crate) const COLUMNS: u32 = 512;
/// Every instruction but one works on whole, aligned bands of this many lanes.
pub(crate) const BAND_LANES: u32 = 16;
const LEAST_COLUMNS: u32 = 32;

/// Some columns of some bands of lanes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Patch {
    /// A bit for each band.
    pub bands: u8,
    pub columns: Range<u32>,
}

impl Patch {
    /// `lanes` must be whole bands.
    pub fn new(lanes: Range<u32>, columns: Range<u32>) -> Self {
        Self {
            bands: lanes.step_by(BAND_LANES as usize).fold(0, |bands, lane| bands | 1 << (lane / BAND_LANES)),
            columns,
        }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.bands & other.bands != 0
            && self.columns.start < other.columns.end
            && other.columns.start < self.columns.end
    }

    pub fn covers(&self, other: &Self) -> bool {
        other.bands & !self.bands == 0
            && self.columns.start <= other.columns.start
            && other.columns.end <= self.columns.end
    }
}

/// An allocation, and the instruction that made it.
pub(crate) struct Allocation {
    pub columns: Range<u32>,
    pub warp: usize,
    pub pc: u32,
}

#[derive(Default)]
pub(crate) struct TensorMemory {
    /// Column after column. It is empty until the first allocation.
    pub cells: Vec<[u32; LANES as usize]>,
    pub allocations: Vec<Allocation>,
    /// The size of the last allocation, which the next must not exceed.
    last_count: Option<u32>,
    pub is_relinquished: bool,
    /// How many allocations and deallocations the block has begun. In a CTA pair, each waits for the peer's.
    pub collectives: u32,
}

impl TensorMemory {
    /// Returns the first column, or `None` while there is no room.
    pub fn allocate(&mut self, count: u32, warp: usize, pc: u32) -> Outcome<Option<u32>> {
        if !count.is_power_of_two() || !(LEAST_COLUMNS..=COLUMNS).contains(&count) {
            fault!(
                IllegalInstruction,
                "{count} columns of tensor memory are allocated; it must be a power of two from 32 to 512"
            );
        } else if self.is_relinquished {
            fault!(IllegalInstruction, "tensor memory is allocated after `tcgen05.relinquish_alloc_permit`");
        } else if let Some(last) = self.last_count.filter(|&last| count > last) {
            fault!(
                IllegalInstruction,
                "{count} columns of tensor memory are allocated after {last}; allocations must not grow"
            );
        }
        let is_free = |first: &u32| {
            self.allocations.iter().all(|it| it.columns.end <= *first || first + count <= it.columns.start)
        };
        let Some(first) = (0..COLUMNS).step_by(count as usize).find(is_free) else { return Ok(None) };
        self.cells.resize(COLUMNS as usize, [0; _]);
        self.cells[first as usize..][..count as usize].fill([u32::from_le_bytes([POISON; 4]); _]);
        self.allocations.push(Allocation { columns: first..first + count, warp, pc });
        self.last_count = Some(count);
        Ok(Some(first))
    }

    pub fn free(&mut self, address: u32, count: u32) -> Outcome {
        let Some(index) = self.allocations.iter().position(|it| it.columns == (address..address.wrapping_add(count)))
        else {
            fault!(IllegalInstruction, "{count} columns at {address:#x} are deallocated, but {}", self.describe());
        };
        self.allocations.remove(index);
        Ok(())
    }

    /// Checks that these columns are allocated.
    pub fn require(&self, verb: &str, columns: &Range<u32>) -> Outcome {
        let held =
            |it: &Allocation| it.columns.end.min(columns.end).saturating_sub(it.columns.start.max(columns.start));
        if self.allocations.iter().map(held).sum::<u32>() as usize != columns.len() {
            fault!(OutOfBounds, "a {verb} of columns {columns:?} of tensor memory, where {}", self.describe());
        }
        Ok(())
    }

    fn describe(&self) -> String {
        let all: Vec<_> = self.allocations.iter().map(|it| format!("{:?}", it.columns)).collect();
        if all.is_empty() {
            "the block has none".to_owned()
        } else {
            format!("the block has columns {}", all.join(" and "))
        }
    }
}
