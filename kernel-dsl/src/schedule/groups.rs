//! Groups of rows whose sizes only the device knows, and how a warp finds its way among them.
//!
//! A group starts where the one before it ends. A size below zero counts as zero, and one that passes the last row is
//! cut there, so no sizes lead out of bounds. Either is reported in a word that the host reads when it next waits.

use core::hint::select_unpredictable;

use crate::instruction::warp::{self, lane};
use crate::instruction::{barrier, hint, memory, special};
use crate::parameter::{Deferred, Kind, Parameter, Reader, Writer};

/// The sizes of a launch's groups.
#[derive(Clone, Copy)]
pub struct Groups(Deferred);

/// The same on the host.
#[derive(Clone, Copy, Debug)]
pub struct GroupsLayout {
    /// Of `count` contiguous `i32`.
    pub sizes: u64,
    /// Of a `u32` that is zero until a [`GroupFault`] is met.
    pub faults: u64,
    /// At least 1, and below 2^30.
    pub count: u32,
    /// The rows that all groups share, below 2^31.
    pub rows: u32,
    /// Whether each group has that many to itself instead, and starts at the first.
    pub is_masked: bool,
}

/// A size that could not be honoured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GroupFault {
    /// The first such group.
    pub group: u32,
    /// Whether its size is below zero. Otherwise it passes the last row.
    pub is_negative: bool,
}

impl GroupFault {
    /// Inverted, so that a maximum keeps the first group.
    #[inline(always)]
    fn to_word(self) -> u32 {
        !(2 * self.group + u32::from(self.is_negative))
    }

    /// What a word of faults holds.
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

// SAFETY: it reads the words of its kind.
unsafe impl Parameter for Groups {
    const KIND: Kind = Kind::Groups;

    #[inline(always)]
    unsafe fn read(words: &mut Reader<'_>) -> Self {
        let groups = Self(words.defer(Kind::Groups));
        // Nothing else can be loaded before the sizes are, and this need not wait for the previous kernel.
        memory::prefetch_to_l2(groups.layout().sizes);
        groups
    }
}

impl Groups {
    #[inline(always)]
    fn layout(self) -> GroupsLayout {
        let [sizes, faults, pair, mask] = [self.0.word(0), self.0.word(1), self.0.word(2), self.0.word(3)];
        GroupsLayout { sizes, faults, count: pair as u32, rows: (pair >> 32) as u32, is_masked: mask as u32 != 0 }
    }

    /// A cursor before the first group.
    #[inline(always)]
    pub fn cursor(self) -> GroupCursor {
        GroupCursor { groups: self, passed: 0, rows: [0; 2], pieces_end: 0 }
    }
}

/// How the work on a group is cut up: into so many `across` for every so many `rows`, or part of that.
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
    /// Its number.
    pub index: u32,
    /// Its first row.
    pub start: u32,
    /// Its rows.
    pub len: u32,
    /// The pieces of all groups before it.
    pub first_piece: u32,
}

/// A place among the groups, which only moves forwards. A whole warp shares it, and always gives it the same [`GroupTiling`].
#[derive(Clone, Copy)]
pub struct GroupCursor {
    groups: Groups,
    /// The groups up to and with the one that it is at.
    passed: u32,
    /// That one's start and end.
    rows: [u32; 2],
    pieces_end: u32,
}

/// A Hopper kernel may start while the one that writes the sizes still runs.
#[inline(always)]
#[track_caller]
fn wait_for_sizes() {
    if const { special::is_hopper() } {
        barrier::wait_for_previous_kernel();
    }
}

/// The sum of this lane's value and those of the lanes before it, as `add` makes it.
#[inline(always)]
#[track_caller]
unsafe fn running_sum(mut value: u32, lane: u32, add: impl Fn(u32, u32) -> u32) -> u32 {
    for step in 0..warp::LANES.ilog2() {
        // SAFETY: the caller's whole warp is here.
        let earlier = unsafe { warp::shuffle(value, lane.wrapping_sub(1 << step)) };
        value = add(value, select_unpredictable(lane >= 1 << step, earlier, 0));
    }
    value
}

impl GroupCursor {
    /// Moves to the group of this number, which exists.
    #[inline(always)]
    #[track_caller]
    pub fn seek_group(&mut self, index: u32, cutting: GroupTiling) -> Group {
        self.seek(cutting, |passed, _| passed > index)
    }

    /// Moves to the group that has this piece, or else to the last, which [`pieces_end`](Self::pieces_end) then shows.
    #[inline(always)]
    #[track_caller]
    pub fn seek_piece(&mut self, piece: u32, cutting: GroupTiling) -> Group {
        self.seek(cutting, |_, pieces_end| pieces_end > piece)
    }

    /// The pieces of all groups, or more if some size is bad or they are very many. It is far quicker than seeking.
    #[inline(always)]
    #[track_caller]
    pub(crate) fn count_pieces(&self, cutting: GroupTiling) -> u32 {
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
                down = (down + (size.max(0) as u32).min(rows).div_ceil(cutting.rows)).min(MANY);
            }
        }
        // SAFETY: a whole warp shares the cursor.
        let down = unsafe { warp::sum(down) };
        select_unpredictable(down < MANY, down.saturating_mul(cutting.across), u32::MAX).min(1 << 31)
    }

    /// The pieces of the groups up to and with the one that it is at.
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

    /// Once it is at the last group: the first row that belongs to none, unless each group has rows of its own.
    #[inline(always)]
    pub(crate) fn first_unused_row(&self) -> u32 {
        select_unpredictable(self.groups.layout().is_masked, u32::MAX, self.rows[1])
    }

    /// Looks at a group to a lane, until one `is_reached` by its `passed` and `pieces_end`.
    #[inline(always)]
    #[track_caller]
    fn seek(&mut self, cutting: GroupTiling, is_reached: impl Fn(u32, u32) -> bool) -> Group {
        while !is_reached(self.passed, self.pieces_end) & (self.passed < self.groups.layout().count) {
            hint::keep_loop_rolled();
            wait_for_sizes();
            let GroupsLayout { sizes, faults, count, rows, is_masked } = self.groups.layout();
            let lane = hint::opaque(lane());
            let group = self.passed + lane;
            // SAFETY: the runtime passes `count` sizes and a word for faults. A warp that is not whole here gets wrong
            // groups, which are still within the rows.
            unsafe {
                let size = memory::load_global_if(group < count, (sizes as *const i32).wrapping_add(group as usize));
                let wanted = (size.max(0) as u32).min(rows);
                let end = (self.rows[1] + running_sum(wanted, lane, |a, b| (a + b).min(rows))).min(rows);
                let start = select_unpredictable(lane == 0, self.rows[1], warp::shuffle(end, lane.wrapping_sub(1)));
                let (start, end) =
                    (select_unpredictable(is_masked, 0, start), select_unpredictable(is_masked, wanted, end));
                let fault = GroupFault { group, is_negative: size < 0 };
                memory::reduce_max_if(end - start != size as u32, faults as *mut u32, fault.to_word());

                let pieces_end = self.pieces_end + running_sum(cutting.pieces(end - start), lane, |a, b| a + b);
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
            first_piece: self.pieces_end - cutting.pieces(end - start),
        }
    }
}
