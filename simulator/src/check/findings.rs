//! The distinct findings of a launch.
//!
//! A racy or uninitialised load is only *suspected* when it happens. Its value carries a [`Cause`] through registers and
//! memory, and the finding is *confirmed* if that value reaches a [`Sink`]. Other findings are confirmed at once.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::Step;
use crate::finding::FindingKind::{self, Misaligned, OutOfBounds, Panic, StepLimit, Trap};
use crate::finding::{Allowance, Finding, Outcome};
use crate::program::Program;

/// A launch stops once it has this many distinct findings.
const MAX_FINDINGS: usize = 100;

/// The number of a set of findings. Zero marks a value that nothing is wrong with.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Cause(u32);

impl Cause {
    pub const NONE: Self = Self(0);

    #[inline]
    pub fn is_some(self) -> bool {
        self != Self::NONE
    }
}

/// A use that makes a value matter.
#[derive(Clone, Copy)]
pub(crate) enum Sink {
    GlobalMemory,
    Address,
    Branch,
    /// An operand of a barrier, a copy or a call.
    Operand,
}

impl Sink {
    fn verb(self) -> &'static str {
        match self {
            Self::GlobalMemory => "reaches global memory",
            Self::Address => "becomes an address",
            Self::Branch => "decides what runs next",
            Self::Operand => "becomes an operand",
        }
    }
}

/// Identifies a finding before it is worded: the program counters of its instructions, and which of their rules is broken.
pub(crate) type Key = (u32, u32, u8);

/// An instruction's source line and those that it is inlined from, or else its PTX line.
type Lines = Vec<(String, u32)>;

struct Entry {
    finding: Box<Finding>,
    /// The launch's steps when the finding was first suspected.
    steps: u64,
    is_confirmed: bool,
    sink: Option<(Step, Sink)>,
}

#[derive(Default)]
pub(crate) struct Findings {
    allowances: Vec<Allowance>,
    entries: Vec<Entry>,
    confirmed: usize,
    by_key: HashMap<Key, Cause>,
    by_lines: HashMap<(FindingKind, BTreeSet<Lines>), Cause>,
    /// The entries of each cause, from cause 1.
    sets: Vec<BTreeSet<usize>>,
    by_set: HashMap<BTreeSet<usize>, Cause>,
    unions: HashMap<(Cause, Cause), Cause>,
    reached: HashSet<(Cause, u32)>,
}

impl Findings {
    pub fn new(allowances: &[Allowance]) -> Self {
        Self { allowances: allowances.to_vec(), ..Self::default() }
    }

    pub fn known(&self, key: Key) -> Option<Cause> {
        self.by_key.get(&key).copied()
    }

    fn allows(&self, program: &Program, kind: FindingKind, pc: u32) -> bool {
        let ptx_line = program.instructions[pc as usize].line;
        self.allowances.iter().any(|allowance| allowance.covers(kind, ptx_line, &program.locations(pc)))
    }

    /// Suspects a finding. One of the same kind at the same source lines is the same.
    /// An allowed one has an empty cause, which still explains why the memory was unwritten.
    pub fn suspect(&mut self, program: &Program, key: Key, finding: Box<Finding>, steps: u64) -> Cause {
        let sites = || finding.site.iter().chain(&finding.other);
        let cause = if sites().any(|site| self.allows(program, finding.kind, site.pc)) {
            self.cause_of(BTreeSet::new())
        } else {
            let lines = sites().map(|site| match program.locations(site.pc) {
                none if none.is_empty() => vec![(String::new(), site.ptx_line)],
                locations => locations.into_iter().map(|at| (at.file, at.line)).collect(),
            });
            let lines = (finding.kind, lines.collect());
            self.by_lines.get(&lines).copied().unwrap_or_else(|| {
                self.entries.push(Entry { finding, steps, is_confirmed: false, sink: None });
                let cause = self.cause_of([self.entries.len() - 1].into());
                self.by_lines.insert(lines, cause);
                cause
            })
        };
        self.by_key.insert(key, cause);
        cause
    }

    fn cause_of(&mut self, set: BTreeSet<usize>) -> Cause {
        *self.by_set.entry(set).or_insert_with_key(|set| {
            self.sets.push(set.clone());
            Cause(self.sets.len() as u32)
        })
    }

    /// The cause of a value that is computed from two others.
    #[inline]
    pub fn union(&mut self, a: Cause, b: Cause) -> Cause {
        if a == b || !b.is_some() {
            a
        } else if !a.is_some() {
            b
        } else if let Some(&both) = self.unions.get(&(a, b)) {
            both
        } else {
            let all = self.sets[a.0 as usize - 1].union(&self.sets[b.0 as usize - 1]);
            let both = self.cause_of(all.take(MAX_FINDINGS).copied().collect());
            self.unions.insert((a, b), both);
            both
        }
    }

    /// Confirms the findings of `cause`, either by their own rule or because their value has reached a sink.
    pub fn confirm(&mut self, program: &Program, cause: Cause, sink: Option<(Step, Sink)>) {
        if !cause.is_some() || sink.is_some_and(|(step, _)| !self.reached.insert((cause, step.pc))) {
            return;
        }
        for &index in &self.sets[cause.0 as usize - 1] {
            let Entry { ref finding, is_confirmed, .. } = self.entries[index];
            if !is_confirmed && !sink.is_some_and(|(step, _)| self.allows(program, finding.kind, step.pc)) {
                (self.entries[index].is_confirmed, self.entries[index].sink) = (true, sink);
                self.confirmed += 1;
            }
        }
    }

    pub fn is_full(&self) -> bool {
        self.confirmed >= MAX_FINDINGS
    }

    /// Before a replay, which confirms anew whatever holds.
    pub fn retract(&mut self) {
        self.entries.iter_mut().for_each(|entry| entry.is_confirmed = false);
        (self.confirmed, self.reached) = (0, HashSet::new());
    }

    /// Joins the confirmed findings and the fault that ended the launch, with the likeliest root cause first.
    pub fn conclude(self, program: &Program, outcome: Outcome) -> Outcome {
        let is_full = self.is_full();
        // A load of unwritten memory is often the effect of another fault, but it can cause a bad address or a hang.
        let rank = |kind| match kind {
            FindingKind::Uninitialised => 1,
            OutOfBounds | Misaligned | Trap | Panic | StepLimit => 2,
            _ => 0,
        };
        let confirmed = self.entries.into_iter().filter(|entry| entry.is_confirmed);
        let mut all: Vec<_> = confirmed.map(|entry| (entry.steps, entry.worded(program))).collect();
        all.extend(outcome.err().map(|fault| (u64::MAX, fault)));
        // Within one step, a wrong byte count explains an early read.
        all.sort_by_key(|(steps, it)| (rank(it.kind), *steps, it.kind == FindingKind::ReadBeforeCopy));
        let mut all = all.into_iter().map(|(_, finding)| finding);
        let Some(mut first) = all.next() else { return Ok(()) };
        first.rest = all.map(|finding| *finding).collect();
        if is_full {
            first.notes.push(format!("the launch was stopped at the limit of {MAX_FINDINGS} findings"));
        }
        Err(first)
    }
}

impl Entry {
    fn worded(self, program: &Program) -> Box<Finding> {
        let Some((step, sink)) = self.sink else { return self.finding };
        let site = step.site(program, &format!("the value {} here", sink.verb()));
        match self.finding.other {
            None => self.finding.beside(site),
            Some(_) => self.finding.note(format!("the value that was read {} in {site}", sink.verb())),
        }
    }
}
