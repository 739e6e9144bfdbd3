//! The hazard rules: what orders two accesses, and what it means when nothing does.
//!
//! An *agent* is anything that accesses memory: a warp, a warp's queue of copies, a warpgroup's tensor cores, or the
//! copies that signal one mbarrier. Each counts its own time. A thread's [`Clock`](clock::Clock) says up to what time
//! it knows each agent's accesses to be over, and synchronisation passes clocks on. An access leaves a
//! [`Record`](history::Record) on its bytes, and a later one that conflicts with it must know of it.
//!
//! Asynchronous work is checked and recorded when it is issued, with a time that only its wait makes known. So no
//! verdict depends on when the work happens to complete. `machine/watch` applies these rules as a kernel runs.

pub(crate) mod clock;
pub(crate) mod conflict;
pub(crate) mod history;
pub(crate) mod phases;
pub(crate) mod registers;
pub(crate) mod threads;

use crate::finding::{Outcome, Site, fault};
use crate::program::{Program, Scope};

/// Enough for a billion threads. A loop that initialises mbarriers for ever must not exhaust the host.
const MAX_AGENTS: usize = 1 << 25;

/// The lanes whose bits are set, in order.
#[inline]
pub(crate) fn lanes_of(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % 32);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// Where an agent is.
#[derive(Clone, Copy)]
pub(crate) struct Home {
    pub cluster: [u32; 3],
    pub block: [u32; 3],
}

/// Every agent of a launch, by number.
#[derive(Default)]
pub(crate) struct Agents(Vec<Home>);

impl Agents {
    pub fn add(&mut self, home: Home) -> Outcome<u32> {
        if self.0.len() == MAX_AGENTS {
            fault!(Unsupported, "the launch has too many warps and barriers to check; turn `checks` off to run it");
        }
        self.0.push(home);
        Ok(self.0.len() as u32 - 1)
    }

    pub fn home(&self, agent: u32) -> Home {
        self.0[agent as usize]
    }

    pub fn share(&self, scope: Scope, agents: [u32; 2]) -> bool {
        let [first, second] = agents.map(|agent| self.home(agent));
        match scope {
            Scope::Block => first.block == second.block,
            Scope::Cluster => first.cluster == second.cluster,
            Scope::Device => true,
        }
    }
}

/// An instruction, as one warp of the launch ran it.
#[derive(Clone, Copy)]
pub(crate) struct Step {
    pub block: [u32; 3],
    pub warp: usize,
    pub pc: u32,
}

impl Step {
    #[cold]
    pub fn site(self, program: &Program, label: &str) -> Site {
        let ptx_line = program.instructions[self.pc as usize].line;
        Site {
            block: self.block,
            warp: self.warp as u32,
            ptx_line,
            location: program.location(self.pc),
            ptx: program.text.lines().nth(ptx_line as usize - 1).unwrap_or_default().to_owned(),
            label: label.to_owned(),
        }
    }
}
