//! Has consumer warpgroups issue their wgmmas in turn, so that one works on its results while the next multiplies.
//!
//! Left alone, consumers fall into step: their wgmmas interleave and end together, and then the tensor cores idle.

use crate::instruction::barrier;
use crate::instruction::warp::WARPGROUP_THREADS;

/// One consumer's place in the order. Each consumer waits on a named barrier of its own.
#[derive(Clone, Copy)]
pub(crate) struct IssueOrder {
    pub first_barrier: u32,
    pub index: u32,
    /// The consumers that take turns. With one, nothing waits.
    pub count: u32,
}

impl IssueOrder {
    /// Gives the first consumer its first turn.
    ///
    /// # Safety
    ///
    /// Every consumer warpgroup calls `begin`, then `wait` and `pass` in pairs and equally often, and then `end`.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn begin(self) {
        if self.index + 1 == self.count {
            // SAFETY: the caller's contract is the same.
            unsafe { self.pass() }
        }
    }

    /// Takes the turn that the last consumer passed last.
    ///
    /// # Safety
    ///
    /// As for [`begin`](Self::begin).
    #[inline(always)]
    #[track_caller]
    pub unsafe fn end(self) {
        if self.index == 0 {
            // SAFETY: the caller's contract is the same.
            unsafe { self.wait() }
        }
    }

    /// # Safety
    ///
    /// As for [`begin`](Self::begin).
    #[inline(always)]
    #[track_caller]
    pub unsafe fn wait(self) {
        if self.count > 1 {
            // SAFETY: the whole warpgroup is here, and the one before it passes as often.
            unsafe { barrier::sync_some(self.first_barrier + self.index, 2 * WARPGROUP_THREADS) }
        }
    }

    /// # Safety
    ///
    /// As for [`begin`](Self::begin).
    #[inline(always)]
    #[track_caller]
    pub unsafe fn pass(self) {
        if self.count > 1 {
            let next = if self.index + 1 == self.count { 0 } else { self.index + 1 };
            // SAFETY: the whole warpgroup is here, and the next one has taken its previous turn.
            unsafe { barrier::arrive_some(self.first_barrier + next, 2 * WARPGROUP_THREADS) }
        }
    }
}
