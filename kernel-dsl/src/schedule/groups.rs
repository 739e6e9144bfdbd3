//! The groups of a grouped GEMM, whose sizes only the device knows, and a warp's search through them.
//!
//! A group starts where the one before it ends. A negative size counts as zero, and a group that passes the last row is
//! clipped, so no sizes lead out of bounds. Both faults are recorded in a word that the host reads when it next waits.

use core::hint::select_unpredictable;

use crate::instruction::warp::{self, lane};
use crate::instruction::{barrier, hint, memory, special};
use crate::parameter::{Deferred, Kind, Parameter, Reader, Writer};

/// The sizes of a launch's groups.
#[derive(Clone, Copy)]
pub struct Groups(Deferred);

/// The fields of [`Groups`], as the host writes them.
#[derive(Clone, Copy, Debug)]
pub struct GroupsLayout {
    /// The address of `count` contiguous `i32` sizes.
    pub sizes: u64,
    /// The address of a `u32` that is zero until the kernel records a [`GroupFault`] in it.
    pub faults: u64,
    /// The number of groups: at least 1, and below 2^30.
    pub count: u32,
    /// The rows that all groups share, below 2^31.
    pub rows: u32,
    /// Whether the GEMM is masked: each group then has `rows` rows of its own, and starts at row 0.
    pub is_masked: bool,
}

/// An invalid group size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupFault {
    /// The first group with an invalid size.
    pub group: u32,
    /// Whether the size is negative. Otherwise the group passes the last row.
    pub is_negative: bool,
}

impl GroupFault {
    /// Encodes the fault with its bits inverted, so that an atomic maximum keeps the first group's.
    #[inline(always)]
    fn to_word(self) -> u32 {
        !(2 * self.group + u32::from(self.is_negative))
    }

    /// Decodes the word at [`GroupsLayout::faults`], which is zero if there was no fault.
    pub fn from_word(word: u32) -> Option<Self> {
        (word != 0).then_some(Self { group: !word / 2, is_negative: !word % 2 == 1 })
    }
}

impl Writer {
    #[inline]
    pub fn groups(&mut self, GroupsLayout { sizes, faults, count, rows, is_masked }: GroupsLayout) {
        let words: [u64; Kind::Groups.words()] =
            [sizes, faults, u64::from(count) | u64::from(rows) << 32, is_masked.into()];
        words.into_iter().for_each(|word| self.word(word));
    }
}

// SAFETY: `read` takes exactly the words that the runtime writes for this `Kind`.
unsafe impl Parameter for Groups {
    const KIND: Kind = Kind::Groups;

    #[inline(always)]
    unsafe fn read(words: &mut Reader<'_>) -> Self {
        let groups = Self(words.defer(Kind::Groups));
        // Every other load depends on the sizes, and a prefetch need not wait for the previous kernel.
        memory::prefetch_to_l2(groups.layout().sizes);
        groups
    }
}

impl Groups {
    #[inline(always)]
    pub(super) fn layout(self) -> GroupsLayout {
        let [sizes, faults, pair, mask] = [self.0.word(0), self.0.word(1), self.0.word(2), self.0.word(3)];
        GroupsLayout { sizes, faults, count: pair as u32, rows: (pair >> 32) as u32, is_masked: mask as u32 != 0 }
    }

    /// A cursor before the first group.
    #[inline(always)]
    pub fn cursor(self) -> GroupCursor {
        GroupCursor { groups: self, passed: 0, rows: [0; 2], pieces_end: 0 }
    }
}

/// How a group is divided into pieces, such as tiles: a group of `n` rows has `n.div_ceil(rows) * across` pieces.
#[derive(Clone, Copy)]
pub struct GroupTiling {
    /// The height of a piece.
    pub rows: u32,
    /// The pieces side by side. All groups together have fewer than 2^31 pieces.
    pub across: u32,
}

impl GroupTiling {
    #[inline(always)]
    fn pieces(self, rows: u32) -> u32 {
        rows.div_ceil(self.rows) * self.across
    }
}

/// One group.
#[derive(Clone, Copy)]
pub struct Group {
    /// The group's index.
    pub index: u32,
    /// The group's first row.
    pub start: u32,
    /// The number of rows in the group.
    pub len: u32,
    /// The number of pieces in all earlier groups.
    pub first_piece: u32,
}

/// A forward-only cursor over the groups. A whole warp shares it, and always passes it the same [`GroupTiling`].
#[derive(Clone, Copy)]
pub struct GroupCursor {
    pub(super) groups: Groups,
    /// The number of groups up to and including the current one.
    passed: u32,
    /// The current group's first row and end row.
    rows: [u32; 2],
    pieces_end: u32,
}

/// Under PDL, a Hopper kernel may start while the kernel that writes the sizes is still running.
#[inline(always)]
#[track_caller]
pub(super) fn wait_for_sizes() {
    if const { special::has_tma() } {
        barrier::wait_for_previous_kernel();
    }
}

/// An inclusive prefix sum across the warp, with `add` as the addition.
#[inline(always)]
#[track_caller]
unsafe fn prefix_sum(mut value: u32, lane: u32, add: impl Fn(u32, u32) -> u32) -> u32 {
    for step in 0..warp::LANES.ilog2() {
        // SAFETY: the caller's whole warp is here.
        let earlier = unsafe { warp::shuffle(value, lane.wrapping_sub(1 << step)) };
        value = add(value, select_unpredictable(lane >= 1 << step, earlier, 0));
    }
    value
}

impl GroupCursor {
    /// Moves to group `index`, which must exist.
    #[inline(always)]
    #[track_caller]
    pub fn seek_group(&mut self, index: u32, tiling: GroupTiling) -> Group {
        self.seek(tiling, |passed, _| passed > index)
    }

    /// Moves to the group that holds `piece`. If none does, it stops at the last, and `pieces_end() <= piece`.
    #[inline(always)]
    #[track_caller]
    pub fn seek_piece(&mut self, piece: u32, tiling: GroupTiling) -> Group {
        self.seek(tiling, |_, pieces_end| pieces_end > piece)
    }

    /// Counts all groups' pieces, far faster than seeking. It overestimates if a size is invalid or the count is huge.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn count_pieces(&self, tiling: GroupTiling) -> u32 {
        const AT_ONCE: u32 = 4;
        const MANY: u32 = 1 << 26;
        wait_for_sizes();
        let (GroupsLayout { sizes, count, rows, .. }, mut down) = (self.groups.layout(), 0);
        for round in 0..count.div_ceil(AT_ONCE * warp::LANES) {
            hint::keep_loop_rolled();
            for index in 0..AT_ONCE {
                let group = (round * AT_ONCE + index) * warp::LANES + hint::opaque(lane());
                // SAFETY: the runtime passes `count` sizes.
                let size = unsafe {
                    memory::load_global_if(group < count, (sizes as *const i32).wrapping_add(group as usize))
                };
                down = (down + (size.max(0) as u32).min(rows).div_ceil(tiling.rows)).min(MANY);
            }
        }
        // SAFETY: a whole warp shares the cursor.
        let down = unsafe { warp::sum(down) };
        select_unpredictable(down < MANY, down.saturating_mul(tiling.across), u32::MAX).min(1 << 31)
    }

    /// The number of pieces up to the end of the current group.
    #[inline(always)]
    pub fn pieces_end(&self) -> u32 {
        self.pieces_end
    }

    #[inline(always)]
    pub(crate) fn passed(&self) -> u32 {
        self.passed
    }

    #[inline(always)]
    pub(crate) fn rewind(&mut self) {
        *self = self.groups.cursor();
    }

    /// At the last group, returns the first row that belongs to no group, or `u32::MAX` for a masked GEMM.
    #[inline(always)]
    pub(crate) fn first_unused_row(&self) -> u32 {
        select_unpredictable(self.groups.layout().is_masked, u32::MAX, self.rows[1])
    }

    /// Scans 32 groups at a time, one per lane, until `is_reached(passed, pieces_end)` holds for one of them.
    #[inline(always)]
    #[track_caller]
    fn seek(&mut self, tiling: GroupTiling, is_reached: impl Fn(u32, u32) -> bool) -> Group {
        while !is_reached(self.passed, self.pieces_end) & (self.passed < self.groups.layout().count) {
            hint::keep_loop_rolled();
            wait_for_sizes();
            let GroupsLayout { sizes, faults, count, rows, is_masked } = self.groups.layout();
            let lane = hint::opaque(lane());
            let group = self.passed + lane;
            // SAFETY: the runtime passes `count` sizes and a word for faults. A diverged warp would get wrong groups,
            // but they would still lie within the rows.
            unsafe {
                let size = memory::load_global_if(group < count, (sizes as *const i32).wrapping_add(group as usize));
                let wanted = (size.max(0) as u32).min(rows);
                let end = (self.rows[1] + prefix_sum(wanted, lane, |a, b| (a + b).min(rows))).min(rows);
                let start = select_unpredictable(lane == 0, self.rows[1], warp::shuffle(end, lane.wrapping_sub(1)));
                let (start, end) =
                    (select_unpredictable(is_masked, 0, start), select_unpredictable(is_masked, wanted, end));
                let fault = GroupFault { group, is_negative: size < 0 };
                memory::reduce_max_if(end - start != size as u32, faults as *mut u32, fault.to_word());

                let pieces_end = self.pieces_end + prefix_sum(tiling.pieces(end - start), lane, |a, b| a + b);
                let stops = is_reached(group + 1, pieces_end) | (group + 1 >= count) | (lane == warp::LANES - 1);
                // Unlike a shuffle's, a reduction's result is known to ptxas to be the same in every lane.
                let of_first = |value: u32| warp::least(select_unpredictable(stops, value, u32::MAX));
                let passed = of_first(group + 1);
                let of_chosen = |value: u32| warp::least(select_unpredictable(group + 1 == passed, value, u32::MAX));
                *self =
                    Self { passed, rows: [of_first(start), of_chosen(end)], pieces_end: of_first(pieces_end), ..*self };
            }
        }
        let [start, end] = self.rows;
        Group {
            index: self.passed - 1,
            start,
            len: end - start,
            first_piece: self.pieces_end - tiling.pieces(end - start),
        }
    }
}
