//! The happens-before order: each thread's vector clock, and how fences, releases and acquires change it.

use super::clock::{Clock, Tree};
use super::record::Record;
use crate::program::{Fence, Scope, lanes_of};

/// A clock for each lane, kept once for all the lanes that have it. A lane that is missing has an empty one.
#[derive(Default)]
struct LaneClocks(Vec<(u32, Clock)>);

impl LaneClocks {
    fn of(&self, lane: usize) -> Option<&Clock> {
        self.0.iter().find(|(lanes, _)| lanes >> lane & 1 == 1).map(|(_, clock)| clock)
    }

    fn pooled(&self, lanes: u32) -> Clock {
        let mut pool = Clock::default();
        self.0.iter().filter(|(owners, _)| owners & lanes != 0).for_each(|(_, clock)| pool.join(clock));
        pool
    }

    fn set(&mut self, lanes: u32, clock: Clock) {
        self.0.retain_mut(|(owners, _)| {
            *owners &= !lanes;
            *owners != 0
        });
        match self.0.iter_mut().find(|(_, other)| other.is_same(&clock)) {
            Some((owners, _)) => *owners |= lanes,
            None => self.0.push((lanes, clock)),
        }
    }

    fn join(&mut self, mut lanes: u32, other: &Clock) {
        while lanes != 0 {
            let found = self.0.iter().find(|(owners, _)| owners & lanes != 0);
            let (owners, mut clock) = found.cloned().unwrap_or((lanes, Clock::default()));
            clock.join(other);
            self.set(owners & lanes, clock);
            lanes &= !owners;
        }
    }
}

/// The clocks of one warp's 32 threads.
#[derive(Default)]
pub(crate) struct WarpClocks {
    pub agent: u32,
    /// The time of the running instruction.
    pub time: u32,
    /// The time of the last warp-wide synchronisation. Keeping it apart spares such instructions a new clock.
    converged: u32,
    known: LaneClocks,
    /// For each scope, the clock at the last release fence. A later relaxed write publishes that clock.
    released: [LaneClocks; Scope::COUNT],
    /// For each scope, the clocks that relaxed reads have observed. A later acquire fence joins them into `known`.
    sampled: [LaneClocks; Scope::COUNT],
    /// `known`, as it was at the last `tcgen05.fence::after_thread_sync`.
    tensor_fenced: LaneClocks,
}

impl WarpClocks {
    pub fn new(agent: u32) -> Self {
        Self { agent, time: 1, ..Self::default() }
    }

    pub fn tick(&mut self) {
        self.time = self.time.saturating_add(1);
    }

    pub fn view(&self, lane: usize) -> ThreadClock<'_> {
        ThreadClock { clock: self.known.of(lane), agent: self.agent, lanes: 1 << lane, converged: self.converged }
    }

    /// [`view`](Self::view), as it was at the lane's last `tcgen05.fence::after_thread_sync`.
    pub fn tensor_view(&self, lane: usize) -> ThreadClock<'_> {
        ThreadClock { clock: self.tensor_fenced.of(lane), ..self.view(lane) }
    }

    pub fn fence_tensor_memory(&mut self, lanes: u32) {
        self.tensor_fenced.set(lanes, self.known.pooled(lanes));
    }

    /// The clock that a release by these lanes publishes: their own accesses, and all that happens before those.
    pub fn release(&self, lanes: u32) -> Clock {
        let mut clock = self.known.pooled(lanes);
        clock.seen.raise(self.agent, |_, lane| self.own_time(lanes, lane));
        clock
    }

    /// The clock that a `.relaxed` arrival publishes. It covers the lanes' reads, but only their fenced writes.
    pub fn release_relaxed(&self, lanes: u32) -> Clock {
        let mut clock = self.known.pooled(lanes);
        clock.join(&self.released[Scope::Block as usize].pooled(lanes));
        clock.seen.raise(self.agent, |is_write, lane| if is_write { 0 } else { self.own_time(lanes, lane) });
        clock
    }

    fn own_time(&self, lanes: u32, lane: usize) -> u32 {
        if lanes >> lane & 1 == 1 { self.time } else { self.converged }
    }

    pub fn released(&self, lane: usize, scope: Scope) -> Option<&Clock> {
        self.released[scope as usize].of(lane)
    }

    pub fn acquire(&mut self, lanes: u32, clock: &Clock) {
        self.known.join(lanes, clock);
    }

    pub fn sample(&mut self, lane: usize, scope: Scope, clock: &Clock) {
        self.sampled[scope as usize].join(1 << lane, clock);
    }

    /// Synchronises `lanes` with each other. `live` is the mask of the warp's lanes that have not exited.
    pub fn sync(&mut self, lanes: u32, live: u32) {
        if lanes != live {
            self.known.set(lanes, self.release(lanes));
        } else {
            self.converged = self.time;
            if !matches!(self.known.0[..], [] | [(u32::MAX, _)]) {
                self.known.set(u32::MAX, self.known.pooled(u32::MAX));
            }
        }
        self.tick();
    }

    pub fn fence(&mut self, lanes: u32, fence: Fence) {
        let scopes = 0..=fence.scope as usize;
        if fence.acquires {
            for (owners, clock) in self.sampled[scopes.clone()].iter().flat_map(|sampled| &sampled.0) {
                self.known.join(owners & lanes, clock);
            }
        }
        if fence.proxies.contains(&true) {
            let before = self.release(lanes).seen;
            let fenced = fence.proxies.map(|applies| if applies { before.clone() } else { Tree::default() });
            self.known.join(lanes, &Clock { seen: Tree::default(), fenced });
        }
        if fence.releases {
            let clock = self.release(lanes);
            self.released[scopes].iter_mut().for_each(|released| released.set(lanes, clock.clone()));
        }
    }
}

/// One thread's clock at the moment of an access.
#[derive(Clone, Copy)]
pub(crate) struct ThreadClock<'a> {
    pub clock: Option<&'a Clock>,
    agent: u32,
    lanes: u32,
    converged: u32,
}

impl ThreadClock<'_> {
    /// Whether the access in `record` happens before this thread's.
    #[inline]
    pub fn happens_after(&self, record: &Record) -> bool {
        let lanes = match record.agent == self.agent {
            true if record.time <= self.converged => 0,
            true => record.lanes & !self.lanes,
            false => record.lanes,
        };
        lanes == 0 || self.clock.is_some_and(|clock| covers(&clock.seen, &Record { lanes, ..*record }))
    }

    /// The time up to which the reads of one lane of `agent` happen before this thread.
    pub fn reads_seen(&self, agent: u32, lane: usize) -> u32 {
        let seen = self.clock.and_then(|clock| clock.seen.get(agent)).map_or(0, |times| times[0][lane]);
        match agent == self.agent {
            true if self.lanes >> lane & 1 == 1 => u32::MAX,
            true => seen.max(self.converged),
            false => seen,
        }
    }

    /// The latest time of any lane of `agent` that happens before this thread.
    pub fn latest(&self, agent: u32) -> u32 {
        let times = self.clock.and_then(|clock| clock.seen.get(agent));
        let latest = times.and_then(|times| times[0].iter().max().copied()).unwrap_or(0);
        if agent == self.agent { u32::MAX } else { latest }
    }
}

/// Whether `tree` has reached the time of `record`, in all its lanes.
#[inline]
pub(crate) fn covers(tree: &Tree, record: &Record) -> bool {
    let times = tree.get(record.agent).map(|times| &times[usize::from(record.writes)]);
    times.is_some_and(|times| lanes_of(record.lanes).all(|lane| times[lane] >= record.time))
}
