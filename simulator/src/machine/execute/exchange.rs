//! Warp-level collectives: `shfl`, `vote`, `redux`, `match`, `elect` and `bar.warp.sync`.

use crate::finding::{Outcome, fault};
use crate::machine::state::warp::{Path, Wait};
use crate::machine::turn::{Flow, Turn};
use crate::program::{Exchange, SINK, Source, lanes_of};

impl Turn<'_, '_> {
    pub fn exchange(&mut self, members: Source, exchange: &Exchange) -> Outcome<Flow> {
        let members = self.row(members).map(|mask| mask & self.live_lanes());
        if let Some(lane) = lanes_of(self.active).find(|&lane| members[lane] >> lane & 1 == 0) {
            fault!(IllegalInstruction, "lane {lane} is not in its own member mask");
        }
        let missing = lanes_of(self.active).fold(0, |all, lane| all | members[lane]) & !self.active;
        let (result, flag) = match *exchange {
            Exchange::Sync => return Ok(self.sync_lanes(missing)),
            _ if missing != 0 => return Ok(Flow::Blocked(Wait::Lanes(missing))),
            Exchange::Shuffle { result, in_range: flag, .. }
            | Exchange::Match { result, agreed: flag, .. }
            | Exchange::Elect { leader: result, elected: flag } => (result, flag),
            Exchange::Vote { result, .. } | Exchange::Reduce { result, .. } => (result, SINK),
        };
        self.on_warp_sync(self.active);
        let (mut results, mut flags) = ([0; 32], [0; 32]);
        for lane in lanes_of(self.active) {
            let (value, holds) = self.exchanged(exchange, lane, members[lane]);
            (results[lane], flags[lane]) = (value, holds.into());
        }
        if let Exchange::Shuffle { mode, lane: operand, clamp, .. } = *exchange
            && self.active != u32::MAX
            && self.grid.checker.is_on
        {
            let source = |lane| mode.source(lane, self.value(operand, lane), self.value(clamp, lane));
            let strays =
                lanes_of(self.active).filter(|&lane| source(lane).is_some_and(|it| self.active >> it & 1 == 0));
            self.on_stray_shuffle(result, strays.fold(0, |all, lane| all | 1 << lane));
        }
        self.warp.registers.write(result, self.active, &results);
        self.warp.registers.write(flag, self.active, &flags);
        Ok(Flow::Next)
    }

    /// One lane's result and its predicate.
    fn exchanged(&self, exchange: &Exchange, lane: usize, members: u32) -> (u64, bool) {
        let those = |test: &dyn Fn(usize) -> bool| lanes_of(members).fold(0, |all, i| all | u32::from(test(i)) << i);
        match *exchange {
            Exchange::Sync => (0, false),
            Exchange::Shuffle { mode, value, lane: operand, clamp, .. } => {
                let source = mode.source(lane, self.value(operand, lane), self.value(clamp, lane));
                (self.value(value, source.unwrap_or(lane)), source.is_some())
            }
            Exchange::Vote { tally, predicate, .. } => {
                let trues = self.truths(predicate);
                (tally(members & trues, members & !trues).into(), false)
            }
            Exchange::Reduce { value, ref combine, is_float, .. } => {
                let values = lanes_of(members).map(|member| self.value(value, member));
                let values = values.chain(is_float.then(|| self.value(value, lane)));
                (values.reduce(|all, value| combine(all, value, 0)).unwrap_or(0), false)
            }
            Exchange::Match { all, value, ty, .. } => {
                let same = those(&|other| ty.extend(self.value(value, other)) == ty.extend(self.value(value, lane)));
                (if all && same != members { 0 } else { same.into() }, same == members)
            }
            Exchange::Elect { .. } => (members.trailing_zeros().into(), members.trailing_zeros() as usize == lane),
        }
    }

    /// Lanes may meet at different `bar.warp.sync` instructions. The last lanes to arrive release the others.
    fn sync_lanes(&mut self, missing: u32) -> Flow {
        let is_partner = |path: &Path| matches!(path.wait, Some(Wait::WarpSync(_))) && path.lanes & missing != 0;
        let absent =
            self.warp.paths.iter().filter(|path| is_partner(path)).fold(missing, |rest, path| rest & !path.lanes);
        if absent != 0 {
            return Flow::Blocked(Wait::WarpSync(absent));
        }
        let partners: Vec<_> = self.warp.paths.extract_if(.., |path| is_partner(path)).collect();
        self.on_warp_sync(partners.iter().fold(self.active, |lanes, path| lanes | path.lanes));
        for path in partners {
            self.warp.park(Path { pc: path.pc + 1, wait: None, yielded: false, ..path });
        }
        Flow::Next
    }
}
