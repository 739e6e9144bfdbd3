//! Tracks the completion of a rank's queued all-reduces.
//!
//! Each all-reduce, or replay of a graph that holds some, is a *span* between two events. Spans are numbered from 1 in
//! the order in which they are queued, and end in that order. A watchdog thread confirms which have succeeded.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, Thread};
use std::time::Duration;

use crate::error::{Error, Result};
use crate::sync::lock;

/// How often a thread that waits for a span wakes the watchdog to poll it.
const REMINDER: Duration = Duration::from_millis(1);

/// Says whether a stream has passed a point, without waiting.
pub(crate) type Mark = Box<dyn Fn() -> Result<bool> + Send + Sync>;

struct Span {
    start: Mark,
    /// Unset while the span is being queued.
    end: OnceLock<Mark>,
}

/// What the oldest span that has not ended is doing.
#[derive(Clone, Copy)]
pub(crate) enum Oldest {
    /// The span is queued behind other work of this rank.
    Queued,
    /// The span has started, and so may be waiting for another rank.
    Running,
}

pub(crate) struct Progress {
    rank: usize,
    /// The number of the last span that has succeeded. It changes only under the lock of `state`.
    ended: AtomicU64,
    state: Mutex<State>,
    changed: Condvar,
    watchdog: OnceLock<Thread>,
    /// Held while a span is open, so that the spans' order is the order of their work.
    turn: Mutex<()>,
}

#[derive(Default)]
struct State {
    pending: VecDeque<Arc<Span>>,
    failure: Option<String>,
}

/// A span whose work is being queued. If dropped without [`close`](Self::close), it counts as empty and ended.
pub(crate) struct OpenSpan<'a> {
    pub number: u64,
    span: Arc<Span>,
    _turn: MutexGuard<'a, ()>,
}

impl OpenSpan<'_> {
    pub fn close(self, end: Mark) {
        _ = self.span.end.set(end);
    }
}

impl Drop for OpenSpan<'_> {
    fn drop(&mut self) {
        _ = self.span.end.set(Box::new(|| Ok(true)));
    }
}

impl Progress {
    pub fn new(rank: usize) -> Arc<Self> {
        let (ended, state, changed, watchdog, turn) = Default::default();
        Arc::new(Self { rank, ended, state, changed, watchdog, turn })
    }

    /// Makes this thread the one that [`wake_watchdog`](Self::wake_watchdog) unparks.
    pub fn watch_from_this_thread(&self) {
        _ = self.watchdog.set(thread::current());
    }

    pub fn wake_watchdog(&self) {
        self.watchdog.get().into_iter().for_each(Thread::unpark);
    }

    pub fn open(&self, start: Mark) -> Result<OpenSpan<'_>> {
        let _turn = lock(&self.turn);
        let mut state = lock(&self.state);
        self.check_state(&state)?;
        let span = Arc::new(Span { start, end: OnceLock::new() });
        state.pending.push_back(span.clone());
        Ok(OpenSpan { number: self.last_number(&state), span, _turn })
    }

    /// How many more spans have ended since the last [`confirm`](Self::confirm), and the state of the next.
    pub fn survey(&self) -> Result<(usize, Option<Oldest>)> {
        let mut count = 0;
        loop {
            // The driver is not called under the lock.
            let Some(span) = lock(&self.state).pending.get(count).cloned() else { return Ok((count, None)) };
            if !span.end.get().map_or(Ok(false), |has_passed| has_passed())? {
                return Ok((count, Some(if (span.start)()? { Oldest::Running } else { Oldest::Queued })));
            }
            count += 1;
        }
    }

    /// Records that the oldest `count` pending spans have succeeded.
    pub fn confirm(&self, count: usize) {
        let mut state = lock(&self.state);
        let spans: Vec<_> = state.pending.drain(..count).collect();
        self.ended.fetch_add(spans.len() as u64, Ordering::Release);
        drop(state);
        self.changed.notify_all();
    }

    /// Records a failure of every pending and future span.
    pub fn fail(&self, reason: String) {
        let mut state = lock(&self.state);
        state.failure.get_or_insert(reason);
        let _spans = std::mem::take(&mut state.pending);
        drop(state);
        self.changed.notify_all();
    }

    pub fn check(&self) -> Result<()> {
        self.check_state(&lock(&self.state))
    }

    pub fn has_ended_well(&self, number: u64) -> bool {
        number <= self.ended.load(Ordering::Acquire)
    }

    /// Waits until span `number` has succeeded, or returns the failure.
    pub fn wait_for(&self, number: u64) -> Result<()> {
        let mut state = lock(&self.state);
        while !self.has_ended_well(number) {
            self.check_state(&state)?;
            self.wake_watchdog();
            state = self.changed.wait_timeout(state, REMINDER).unwrap_or_else(PoisonError::into_inner).0;
        }
        Ok(())
    }

    /// Waits until every span queued so far has succeeded, or returns the failure.
    pub fn wait_for_all(&self) -> Result<()> {
        let last = self.last_number(&lock(&self.state));
        self.wait_for(last).and_then(|()| self.check())
    }

    fn last_number(&self, state: &State) -> u64 {
        self.ended.load(Ordering::Relaxed) + state.pending.len() as u64
    }

    fn check_state(&self, state: &State) -> Result<()> {
        state.failure.clone().map_or(Ok(()), |reason| Err(Error::Collective { rank: self.rank, reason }))
    }
}
