//! Follows tainted values from an instruction's operands to its results, and confirms their findings at a sink.

use std::rc::Rc;

use crate::check::branch;
use crate::check::findings::{Cause, Sink};
use crate::check::taint::{OpenBranch, Taint};
use crate::machine::turn::Turn;
use crate::program::{
    Access, Control, Dataflow, Exchange, Instruction, LaneFunction, Lanes, Matrix, Op, Register, Source, Tcgen05,
    lanes_of,
};

impl Turn<'_, '_> {
    pub(super) fn taint(&self, source: Source, lane: usize) -> Taint {
        self.warp.checker.taint.of(source, lane)
    }

    pub(super) fn union(&mut self, causes: impl IntoIterator<Item = Cause>) -> Cause {
        causes.into_iter().fold(Cause::NONE, |all, cause| self.grid.checker.findings.union(all, cause))
    }

    /// The union of the causes of some operands in some lanes.
    pub(super) fn cause_in(&mut self, sources: &[Source], lanes: u32) -> Cause {
        let (taint, findings) = (&self.warp.checker.taint, &mut self.grid.checker.findings);
        let causes =
            sources.iter().flat_map(|&it| lanes_of(taint.lanes(it) & lanes).map(move |lane| taint.of(it, lane)));
        causes.fold(Cause::NONE, |all, taint| findings.union(all, taint.cause))
    }

    pub(super) fn stage(&mut self, register: Register, lane: usize, taint: Taint) {
        self.warp.checker.taint.stage(register.row, lane, taint);
    }

    pub(super) fn reach(&mut self, cause: Cause, sink: Sink) {
        if cause.is_some() {
            let here = self.here();
            self.grid.checker.findings.confirm(self.grid.program, cause, Some((here, sink)));
        }
    }

    pub(super) fn reach_with(&mut self, sources: &[Source], sink: Sink) {
        let cause = self.cause_in(sources, self.active);
        self.reach(cause, sink);
    }

    /// Stages the taint of an instruction's results, before it runs. Loads and stores do that as they run.
    #[inline(never)]
    pub fn trace(&mut self, instruction: &Instruction) {
        if !self.warp.checker.taint.open_branches.is_empty() {
            self.close_branches();
        }
        match &instruction.op {
            _ if self.active == 0 => {}
            Op::Compute { inputs, outputs } => self.trace_compute(inputs, outputs, instruction.facts.dataflow),
            Op::Access(
                Access::Load { address, .. }
                | Access::Store { address, .. }
                | Access::Zero { address, .. }
                | Access::Atomic { address, .. }
                | Access::WideSwap { address, .. },
            )
            | Op::Matrix(Matrix::Load { address, .. } | Matrix::Store { address, .. }) => {
                self.reach_with(&[address.base], Sink::Address);
            }
            Op::Exchange { members, exchange } => self.trace_exchange(*members, exchange),
            Op::Matrix(matrix) => self.trace_matrix(matrix),
            Op::Tcgen05(instruction) if let Tcgen05::Store { at, .. } = **instruction => {
                self.reach_with(&[at.address.base], Sink::Address);
            }
            Op::Hint => {}
            _ => {
                for &row in &instruction.facts.reads {
                    for lane in lanes_of(self.warp.checker.taint.lanes_of_row(row) & self.active) {
                        self.reach(self.warp.checker.taint.of_row(row, lane).cause, Sink::Operand);
                    }
                }
            }
        }
    }

    /// Applies what [`trace`](Self::trace) has staged, once the instruction has completed. `guard` is from before it ran.
    #[inline(never)]
    pub fn commit_trace(&mut self, Instruction { op, facts, guard, .. }: &Instruction, lanes: u32) {
        self.drop_in_transit();
        if let Some(guard) = *guard {
            for lane in lanes_of(self.warp.checker.taint.lanes(guard) & lanes) {
                self.trace_guard(op, &facts.writes, lane, self.taint(guard, lane).cause);
            }
        }
        let taint = &mut self.warp.checker.taint;
        match op {
            Op::Compute { outputs, .. } => taint.commit(outputs.iter().map(|(to, _)| to.row), self.active),
            _ => taint.commit(facts.writes.iter().copied(), self.active),
        }
    }

    fn trace_guard(&mut self, op: &Op, writes: &[u32], lane: usize, cause: Cause) {
        match op {
            _ if !cause.is_some() => {}
            Op::Compute { .. } | Op::Hint | Op::Access(Access::Load { polls: false, .. }) => {
                writes.iter().for_each(|&row| self.warp.checker.taint.stage(row, lane, Taint::whole(cause)));
            }
            Op::Control(Control::Branch { .. }) => {
                let (program, pc) = (self.grid.program, self.path.pc);
                let known = self.grid.checker.selections.entry(pc);
                match known.or_insert_with(|| branch::selection(program, pc).map(Rc::new)).clone() {
                    Some(region) => self.warp.checker.taint.open_branches.push(OpenBranch { region, lane, cause }),
                    None => self.reach(cause, Sink::Branch),
                }
            }
            _ => self.reach(cause, Sink::Branch),
        }
    }

    /// Taints whatever either arm of a branch writes, in the lanes that have come to where the arms join.
    fn close_branches(&mut self) {
        let (path, taint) = (self.path, &mut self.warp.checker.taint);
        let has_joined = |open: &mut OpenBranch| open.region.join == path.pc && path.lanes >> open.lane & 1 == 1;
        for OpenBranch { region, lane, cause } in taint.open_branches.extract_if(.., has_joined).collect::<Vec<_>>() {
            for &row in &region.writes {
                let cause = self.grid.checker.findings.union(cause, taint.of_row(row, lane).cause);
                taint.stage(row, lane, Taint::whole(cause));
            }
            if region.writes_local_memory {
                let stack = &self.warp.stacks[lane];
                taint.local[lane].set(stack.base as usize, &vec![cause; stack.bytes.len() - stack.base as usize]);
            }
            taint.commit(std::iter::empty(), 0);
        }
    }

    fn trace_compute(&mut self, inputs: &[Source], outputs: &[(Register, LaneFunction)], dataflow: Dataflow) {
        let lanes = inputs.iter().fold(0, |all, &input| all | self.warp.checker.taint.lanes(input)) & self.active;
        if lanes == 0 {
            return;
        }
        for (result, function) in outputs {
            let reaches = match dataflow {
                Dataflow::Bitwise { data_operands } => self.bits_reached(inputs, data_operands, function),
                _ => [[0; 32]; 4],
            };
            for lane in lanes_of(lanes) {
                let mut all = Taint::default();
                for (index, &input) in inputs.iter().enumerate() {
                    let Taint { bits, cause } = self.taint(input, lane);
                    let [low, high] = result.width.halves();
                    let bits = match (dataflow, input.register()) {
                        _ if bits == 0 => 0,
                        (Dataflow::Bitwise { data_operands }, _) if index < data_operands => reaches[index][lane],
                        (Dataflow::Packs, _) => [high, low][index % 2],
                        (Dataflow::Halves, Some(from)) => {
                            let halves = from.width.halves().into_iter().zip([low, high]);
                            halves.filter(|(from, _)| bits & from != 0).map(|(_, to)| to).sum()
                        }
                        _ => u64::MAX,
                    };
                    if bits & result.width.mask() != 0 {
                        all = Taint::new(all.bits | bits, self.union([all.cause, cause]));
                    }
                }
                self.stage(*result, lane, all);
            }
        }
    }

    /// For each data operand and lane, the bits of the result that its tainted bits can change.
    ///
    /// A bit of the result depends on at most one bit of each operand. So it is enough to run the instruction with each
    /// operand's tainted bits all clear and all set, in every combination.
    fn bits_reached(&self, inputs: &[Source], data_operands: usize, function: &LaneFunction) -> [Lanes; 4] {
        let (mut values, mut masks, mut tainted) = ([[0; 32]; 4], [[0; 32]; 4], 0);
        for (index, &input) in inputs.iter().enumerate() {
            self.read(input, &mut values[index]);
            for lane in lanes_of(self.warp.checker.taint.lanes(input)).filter(|_| index < data_operands) {
                (masks[index][lane], tainted) = (self.taint(input, lane).bits, tainted | 1 << index);
            }
        }
        let (mut results, mut reached) = ([[0; 32]; 16], [[0; 32]; 4]);
        for set in (0..16_usize).filter(|set| set & !tainted == 0) {
            for index in lanes_of(tainted as u32) {
                for (value, mask) in values[index].iter_mut().zip(masks[index]) {
                    *value = if set >> index & 1 == 1 { *value | mask } else { *value & !mask };
                }
            }
            function(&values, &mut results[set]);
            for index in lanes_of(set as u32) {
                (0..32).for_each(|lane| reached[index][lane] |= results[set][lane] ^ results[set ^ 1 << index][lane]);
            }
        }
        reached
    }

    fn trace_exchange(&mut self, members: Source, exchange: &Exchange) {
        self.reach_with(&[members], Sink::Operand);
        if self.facts().reads.iter().all(|&row| self.warp.checker.taint.lanes_of_row(row) == 0) {
            return;
        }
        for lane in lanes_of(self.active) {
            let members = self.value(members, lane) as u32 & self.active;
            match *exchange {
                Exchange::Shuffle { mode, result, in_range, value, lane: operand, clamp } => {
                    let source = mode.source(lane, self.value(operand, lane), self.value(clamp, lane));
                    let choice = Taint::whole(self.cause_in(&[operand, clamp], 1 << lane));
                    self.stage(result, lane, self.taint(value, source.unwrap_or(lane)));
                    [result, in_range].into_iter().for_each(|to| self.stage(to, lane, choice));
                }
                Exchange::Vote { tally, result, predicate } => {
                    let (trues, unsure) = (self.truths(predicate), self.warp.checker.taint.lanes(predicate));
                    let outcome = |trues: u32| tally(members & trues, members & !trues);
                    let tries = [trues | unsure, trues & !unsure, trues ^ (unsure & unsure.wrapping_neg())];
                    let bits = tries.into_iter().fold(0, |bits, other| bits | outcome(trues) ^ outcome(other));
                    let cause = self.cause_in(&[predicate], members);
                    self.stage(result, lane, Taint::new(bits.into(), cause));
                }
                Exchange::Reduce { value, .. } | Exchange::Match { value, .. } => {
                    let taint = Taint::whole(self.cause_in(&[value], members));
                    self.facts().writes.iter().for_each(|&row| self.warp.checker.taint.stage(row, lane, taint));
                }
                Exchange::Sync | Exchange::Elect { .. } => {}
            }
        }
    }
}
