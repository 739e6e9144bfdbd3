//! The checker's rules: a happens-before race detector on vector clocks, and checks of mbarriers and registers.
//!
//! An *agent* is anything that accesses memory: a warp, a warp's queue of asynchronous copies, a warpgroup's tensor
//! cores, or the copies that signal one mbarrier. Each agent counts its own logical time. A thread's vector clock
//! ([`clock`]) says up to what time each agent's accesses happen before the thread, and synchronisation joins clocks
//! ([`ordering`]). Every access leaves a [`record`] in shadow memory. A new access races if it conflicts with a record
//! that its clock does not cover: [`race`] detects that, and [`diagnose`] words the finding.
//!
//! A load that races, or that reads unwritten memory, only [`taint`]s its result. It becomes one of the [`findings`] if
//! that value comes to matter.
//!
//! An asynchronous operation is checked and recorded when it is issued, with a time that only its wait adds to a clock.
//! So no verdict depends on when the operation happens to complete. `machine/hooks` calls these rules as a kernel runs.

pub(crate) mod branch;
pub(crate) mod clock;
pub(crate) mod diagnose;
pub(crate) mod findings;
pub(crate) mod mbarrier;
pub(crate) mod ordering;
pub(crate) mod race;
pub(crate) mod record;
pub(crate) mod replay;
pub(crate) mod scoreboard;
pub(crate) mod state;
pub(crate) mod taint;
pub(crate) mod tensor_memory;

use crate::finding::{Outcome, Site, fault};
use crate::program::{Program, Scope};

/// Enough for a billion threads. A loop that initialises mbarriers for ever must not exhaust the host.
const MAX_AGENTS: usize = 1 << 25;

/// The cluster and the block that an agent belongs to.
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

/// One execution of an instruction by a warp, identified within the launch.
#[derive(Clone, Copy, Default)]
pub(crate) struct Step {
    pub block: [u32; 3],
    pub warp: usize,
    pub pc: u32,
}

impl Step {
    #[cold]
    pub fn site(self, program: &Program, label: &str) -> Site {
        let ptx_line = program.instructions[self.pc as usize].line;
        let mut inlined_from = program.locations(self.pc);
        Site {
            block: self.block,
            warp: self.warp as u32,
            ptx_line,
            location: inlined_from.pop(),
            inlined_from,
            pc: self.pc,
            ptx: program.text.lines().nth(ptx_line as usize - 1).unwrap_or_default().to_owned(),
            label: label.to_owned(),
        }
    }
}
