//! Branches, calls, returns and exits.

use crate::finding::{Outcome, fault};
use crate::machine::geometry::MAX_STACK_BYTES;
use crate::machine::state::warp::{Frame, Path};
use crate::machine::turn::Turn;
use crate::memory::POISON;
use crate::memory::space::{FUNCTION_BYTES, FUNCTION_WINDOW, Pointer};
use crate::program::{Control, Op, Slot, Source, lanes_of};

const FRAME_ALIGNMENT: usize = 256;

impl Turn<'_, '_> {
    pub fn control(&mut self, control: &Control) -> Outcome {
        match control {
            Control::Branch { index: None, targets } => self.branch(self.active, targets, 0),
            Control::Branch { index: Some(index), targets } => {
                lanes_of(self.active).try_for_each(|lane| self.branch(1 << lane, targets, self.value(*index, lane)))
            }
            Control::Call { callee, arguments, results } => {
                lanes_of(self.active).try_for_each(|lane| self.call(lane, *callee, arguments, results))
            }
            Control::Return => {
                let in_kernel = |lane: &usize| self.warp.stacks[*lane].frames.is_empty();
                let leaving = lanes_of(self.active).filter(in_kernel).fold(0, |mask, lane| mask | 1 << lane);
                lanes_of(self.active & !leaving).try_for_each(|lane| self.return_from_call(lane))?;
                self.exit(leaving)
            }
            Control::Exit => self.exit(self.active),
            Control::Trap if self.grid.program.uses_grid_workspace && self.grid.workspace == 0 => {
                fault!(
                    Trap,
                    "lane {} executed `trap`, as `grid.sync()` does unless the launch is cooperative",
                    self.first_lane()
                )
            }
            Control::Trap => fault!(Trap, "lane {} executed `trap`", self.first_lane()),
            Control::ActiveMask(result) => {
                self.warp.registers.write(*result, self.active, &[self.active.into(); 32]);
                Ok(())
            }
        }
    }

    fn branch(&mut self, lanes: u32, targets: &[u32], index: u64) -> Outcome {
        let Some(&pc) = targets.get(index as usize) else {
            fault!(IllegalInstruction, "a branch takes target {index} of {}", targets.len());
        };
        // Lanes that poll and then branch backwards are in a spin-wait, so they yield to the other lanes and warps.
        let spins = pc <= self.path.pc && self.path.has_polled;
        self.divert(Path { pc, lanes, yielded: spins, has_polled: self.path.has_polled && !spins, ..self.path });
        Ok(())
    }

    fn call(&mut self, lane: usize, callee: Source, arguments: &[Source], results: &[Source]) -> Outcome {
        let address = self.value(callee, lane);
        let offset = address.wrapping_sub(FUNCTION_WINDOW);
        let (index, is_aligned) = ((offset / FUNCTION_BYTES) as usize, offset.is_multiple_of(FUNCTION_BYTES));
        let Some(function) = self.grid.program.functions.get(index).filter(|_| is_aligned) else {
            fault!(IllegalInstruction, "lane {lane} calls {address:#x}, which is not a function");
        };
        if arguments.len() != function.parameters.len() || results.len() > function.results.len() {
            fault!(IllegalInstruction, "the call does not match the signature of `{}`", function.name);
        }
        let (mut values, mut taints) = (Vec::new(), Vec::new());
        for (&argument, slot) in arguments.iter().zip(&function.parameters) {
            let value = self.value(argument, lane);
            values.push(match argument {
                Source::Frame(_) => self.load_vec(Pointer::Local(value), lane, slot.bytes as usize)?,
                _ => value.to_le_bytes().into_iter().take(slot.bytes as usize).collect(),
            });
            if function.start.is_some() {
                taints.push(self.take_in_transit());
            }
        }
        let Some(pc) = function.start else {
            let result = self.system_call(lane, &function.name, &values)?.to_le_bytes();
            self.drop_in_transit();
            return results.iter().try_for_each(|&to| self.store(Pointer::Local(self.value(to, lane)), lane, &result));
        };

        let stack = &mut self.warp.stacks[lane];
        let base = (stack.bytes.len() + 1).next_multiple_of(FRAME_ALIGNMENT);
        let end = base + function.frame_bytes as usize;
        if end > MAX_STACK_BYTES as usize {
            fault!(OutOfBounds, "a call of `{}` overflows the {MAX_STACK_BYTES}-byte stack", function.name);
        }
        let rows = if stack.frames.iter().any(|frame| frame.callee == index) { function.rows.clone() } else { 0..0 };
        stack.frames.push(Frame {
            call_pc: self.path.pc,
            callee: index,
            caller_base: stack.base,
            caller_end: stack.bytes.len(),
            saved_registers: rows.map(|row| self.warp.registers.0[row as usize][lane]).collect(),
        });
        stack.base = base as u32;
        stack.bytes.resize(end, POISON);
        let depth = stack.frames.len() as u32;
        self.warp.checker.taint.local[lane].clear(base, end - base);
        for ((value, taint), slot) in values.iter().zip(taints).zip(&function.parameters) {
            self.warp.checker.taint.in_transit = taint;
            self.store(Pointer::Local(base as u64 + u64::from(slot.offset)), lane, value)?;
        }
        self.divert(Path { pc, lanes: 1 << lane, depth, ..self.path });
        Ok(())
    }

    fn return_from_call(&mut self, lane: usize) -> Outcome {
        let (program, stack) = (self.grid.program, &mut self.warp.stacks[lane]);
        let Some(frame) = stack.frames.pop() else { return Ok(()) };
        let function = &program.functions[frame.callee];
        let base = std::mem::replace(&mut stack.base, frame.caller_base);
        if let Op::Control(Control::Call { results, .. }) = &program.instructions[frame.call_pc as usize].op {
            for (&result, &Slot { offset, bytes }) in results.iter().zip(&function.results) {
                let value = self.load_vec(Pointer::Local((base + offset).into()), lane, bytes as usize)?;
                self.store(Pointer::Local(self.value(result, lane)), lane, &value)?;
            }
        }
        for (row, value) in function.rows.clone().zip(frame.saved_registers) {
            self.warp.registers.0[row as usize][lane] = value;
        }
        let stack = &mut self.warp.stacks[lane];
        stack.bytes.truncate(frame.caller_end);
        let depth = stack.frames.len() as u32;
        self.divert(Path { pc: frame.call_pc + 1, lanes: 1 << lane, depth, ..self.path });
        Ok(())
    }

    fn exit(&mut self, lanes: u32) -> Outcome {
        if lanes == 0 {
            return Ok(());
        }
        self.on_exit(lanes);
        self.path.lanes &= !lanes;
        self.leave_barriers(lanes);
        if !self.block().has_exited() {
            return Ok(());
        }
        self.on_block_exit();
        self.cluster.land_groups_of_block(self.grid, self.warp.rank)
    }
}
