//! The order in which a dynamic schedule takes groups along K, whose tiles take time in proportion to their group's size.
//!
//! The groups that are larger than the mean come first, then the other ones with any rows, and then the empty ones. So
//! the last tiles are short, and the SMs end together. Within each of these *classes* the groups keep their order.

use core::hint::select_unpredictable;

use super::groups::{Groups, GroupsLayout, wait_for_sizes};
use crate::instruction::warp::{self, LANES, lane};
use crate::instruction::{hint, memory};

const CLASS_SHIFT: u32 = 30;
const EMPTY: u32 = 2;

/// A cursor over that order, which a whole warp shares.
#[derive(Clone, Copy)]
pub(crate) struct LongestFirst {
    /// A class, above `CLASS_SHIFT`, and the first of the 32 groups that are being searched for its members.
    position: u32,
    /// The groups that the order has before that position.
    before: u32,
}

impl LongestFirst {
    pub const START: Self = Self { position: 0, before: 0 };

    /// The index of the group at `rank` in the order. `rank` is below the number of groups.
    #[inline(always)]
    #[track_caller]
    pub fn group_at(&mut self, groups: Groups, rank: u32) -> u32 {
        if rank < self.before {
            *self = Self::START;
        }
        wait_for_sizes();
        loop {
            hint::keep_loop_rolled();
            let GroupsLayout { sizes, count, rows, .. } = groups.layout();
            let (class, first) = (self.position >> CLASS_SHIFT, self.position % (1 << CLASS_SHIFT));
            let lane = hint::opaque(lane());
            let group = first + lane;
            // SAFETY: the runtime passes `count` sizes, and the whole warp is here.
            unsafe {
                let size = memory::load_global_if(group < count, (sizes as *const i32).wrapping_add(group as usize));
                let is_long = u64::from(size as u32) * u64::from(count) > u64::from(rows);
                let own_class = select_unpredictable(size > 0, u32::from(!is_long), EMPTY);
                let is_member = (group < count) & (own_class == class);
                let members = warp::sum(u32::from(is_member) << lane);
                if rank < self.before + members.count_ones() {
                    let own_rank = self.before + (members & ((1 << lane) - 1)).count_ones();
                    return warp::least(select_unpredictable(is_member & (own_rank == rank), group, u32::MAX));
                }
                self.before += members.count_ones();
            }
            self.position = if first + LANES < count { self.position + LANES } else { (class + 1) << CLASS_SHIFT };
        }
    }
}
