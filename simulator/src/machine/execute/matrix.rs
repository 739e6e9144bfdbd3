//! Tensor-core instructions, and the moves that feed them.
//!
//! A `wgmma`'s result is computed when it is issued, because compilers copy accumulators that are in flight and leave
//! it to ptxas to remove the copies. For the checker, the `wgmma` stays in flight until a wait covers it.

use crate::finding::{Finding, FindingKind, Outcome, fault};
use crate::machine::hooks::RowCauses;
use crate::machine::state::copy::MAX_GROUPS;
use crate::machine::state::warp::{WARPGROUP_WARPS, Wait};
use crate::machine::turn::{Flow, Turn};
use crate::memory::space::Pointer;
use crate::program::{Address, Matrix, MatrixA, MmaOperands, Register, ScaleOperand, Source};
use crate::tensor_core::{MatrixShape, Mma, OperandA, Rows, Scales, Wgmma};

impl Turn<'_, '_> {
    /// Blocks a `.sync.aligned` instruction until all 32 lanes are here, and then synchronises them.
    pub(super) fn await_whole_warp(&mut self) -> Outcome<Option<Flow>> {
        if let Some(blocked) = self.await_convergence()? {
            return Ok(Some(blocked));
        }
        if self.active != u32::MAX {
            fault!(Divergence, "the instruction needs a whole warp, and has only lanes {:#010x}", self.active);
        }
        self.on_warp_sync(self.active);
        Ok(None)
    }

    pub fn matrix(&mut self, matrix: &Matrix) -> Outcome<Flow> {
        if let Some(blocked) = self.await_whole_warp()? {
            return Ok(blocked);
        }
        match *matrix {
            Matrix::Load { ref results, address, shape } => {
                let (mut rows, mut causes): (Rows, _) = ([[0; 16]; 32], RowCauses::default());
                for (lane, row) in rows[..8 * results.len()].iter_mut().enumerate() {
                    let len = if let MatrixShape::Packed { bits } = shape { 2 * bits as usize } else { row.len() };
                    self.load(self.matrix_row(address, lane)?, lane, &mut row[..len])?;
                    causes[lane] = self.take_in_transit();
                }
                self.on_matrix_load(results, &causes, shape);
                for (index, result) in results.iter().enumerate() {
                    self.warp.registers.0[result.row as usize] = shape.load(&rows, index);
                }
            }
            Matrix::Store { address, ref values, shape } => {
                let (rows, causes) = (shape.store(&self.rows(values)), self.on_matrix_store(values, shape));
                for ((lane, row), causes) in rows[..8 * values.len()].iter().enumerate().zip(causes) {
                    self.warp.checker.taint.in_transit = causes;
                    self.store(self.matrix_row(address, lane)?, lane, row)?;
                }
            }
            Matrix::Transpose { result, value } => {
                self.set_rows(
                    &[result],
                    &[MatrixShape::Transposed.load(&MatrixShape::Plain.store(&[self.row(value)]), 0)],
                );
            }
            Matrix::ScaledMma { product, ref tile, ref scales } => {
                let count = product.scale_count();
                let (of_rows, of_columns) = (self.scales(scales[0], count)?, self.scales(scales[1], count)?);
                let mut sums = self.rows(&tile.c);
                product.run(&self.rows(&tile.a), &self.rows(&tile.b), (&of_rows, &of_columns), &mut sums);
                self.set_rows(&tile.d, &sums);
                self.grid.summary.tensor_core_instructions += 1;
                self.grid.schedule.spend(8)?;
            }
            Matrix::Fragment(ref fragment) => self.with_pdl_check(|turn| turn.transfer_fragment(fragment))?,
            Matrix::Mma { form, ref tiles } => {
                self.multiply(form, tiles);
                self.grid.summary.tensor_core_instructions += 1;
                self.grid.schedule.spend(8 * tiles.len() as u64)?;
            }
            Matrix::Wgmma { form, ref d, ref a, b, scale_d } => self.wgmma(form, d, a, b, scale_d)?,
            Matrix::WgmmaFence => self.warp.checker.scoreboard.fence(),
            Matrix::WgmmaCommit => {
                self.warp.checker.scoreboard.commit();
                let group = (self.cluster.blocks[self.warp.rank].wgmmas[self.warp.index], self.grid.schedule.due());
                if self.warp.wgmma_groups.len() == MAX_GROUPS {
                    self.warp.wgmma_groups.pop_front();
                }
                self.warp.wgmma_groups.push_back(group);
            }
            Matrix::WgmmaWait { pending } => return Ok(self.wait_for_wgmma(pending)),
        }
        Ok(Flow::Next)
    }

    /// The block scales of a block-scaled `mma.sync`'s 16 rows or 8 columns.
    fn scales<const LINES: usize>(&self, operand: ScaleOperand, count: usize) -> Outcome<[Scales; LINES]> {
        let [byte, thread] = [operand.byte, operand.thread].map(|selector| usize::from(self.value(selector, 0) as u16));
        if byte >= 4 || !byte.is_multiple_of(count) || thread >= 32 / LINES {
            fault!(
                IllegalInstruction,
                "{{{byte}, {thread}}} selects no byte and thread of {count} block scales for {LINES} lines"
            );
        }
        let words = self.row(operand.data);
        Ok(std::array::from_fn(|line| (words[ScaleOperand::lane(LINES, line, thread)] >> (8 * byte)).to_le_bytes()))
    }

    fn matrix_row(&self, address: Address, lane: usize) -> Outcome<Pointer> {
        self.shared_pointer(address, lane, 16).map(Pointer::Shared)
    }

    fn rows(&self, sources: &[Source]) -> Vec<[u32; 32]> {
        sources.iter().map(|&source| self.row(source)).collect()
    }

    fn set_rows(&mut self, registers: &[Register], rows: &[[u32; 32]]) {
        registers.iter().zip(rows).for_each(|(register, row)| self.warp.registers.0[register.row as usize] = *row);
    }

    /// Computes every tile before it writes any, because one tile's results may be another's operands.
    fn multiply(&mut self, form: Mma, tiles: &[MmaOperands]) {
        let Some((MmaOperands { d, a, b, c }, rest)) = tiles.split_first() else { return };
        let mut sums = self.rows(c);
        form.run_steps(self.grid.geometry.card, &self.rows(a), &self.rows(b), &mut sums);
        self.multiply(form, rest);
        self.set_rows(d, &sums);
    }

    /// The value of an operand that all lanes must agree on. `mistake` says what two lanes that differ give.
    pub(super) fn uniform(&self, source: Source, mistake: &str) -> Outcome<u64> {
        let value = self.value(source, 0);
        match (1..32).find(|&lane| self.value(source, lane) != value) {
            Some(lane) => fault!(IllegalInstruction, "lanes 0 and {lane} give {mistake}"),
            None => Ok(value),
        }
    }

    /// How many `wgmma`s each warp of this warpgroup has issued.
    fn warpgroup_counts(&self) -> &[u64] {
        let counts = &self.cluster.blocks[self.warp.rank].wgmmas;
        counts.chunks(WARPGROUP_WARPS).nth(self.warp.index / WARPGROUP_WARPS).unwrap_or_default()
    }

    fn wgmma(&mut self, form: Wgmma, d: &[Register], a: &MatrixA, b: Source, scale_d: Source) -> Outcome {
        let (index, counts) = (self.warp.index, self.warpgroup_counts());
        let (warpgroup, quarter) = (index / WARPGROUP_WARPS, index % WARPGROUP_WARPS);
        if counts.len() < WARPGROUP_WARPS {
            fault!(IllegalInstruction, "a wgmma needs 4 warps, and warpgroup {warpgroup} has {}", counts.len());
        }
        let serial = counts[quarter] + 1;
        let a_registers = if let MatrixA::Registers(sources) = a { &sources[..] } else { &[] };

        let fragment;
        let a = match *a {
            MatrixA::Descriptor(descriptor) => {
                OperandA::Shared(self.uniform(descriptor, "a wgmma different descriptors")?)
            }
            MatrixA::Registers(sources) => {
                fragment = sources.map(|source| self.row(source));
                OperandA::Registers(&fragment)
            }
        };
        let b = self.uniform(b, "a wgmma different descriptors")?;
        let scale_d = self.value(scale_d, 0) & 1 == 1;
        let mut sums: Vec<_> = d.iter().map(|&register| self.row(Source::Register(register))).collect();

        if self.grid.checker.is_on {
            let a = if let OperandA::Shared(a) = a { Some(form.a_footprint(quarter as u32, a)) } else { None };
            let footprints: Vec<_> = a.into_iter().chain([form.b_footprint(b)]).collect();
            self.on_wgmma(serial, d, a_registers, &footprints)?;
        }
        self.grid.summary.tensor_core_instructions += u64::from(quarter == 0);
        let block = self.block();
        block.wgmmas[index] = serial;
        form.run_warp(quarter as u32, a, b, block.shared.whole(), scale_d, &mut sums)
            .map_err(|error| Finding::new(FindingKind::OutOfBounds, error.to_string()))?;
        self.set_rows(d, &sums);
        self.grid.schedule.change();
        self.grid.schedule.spend(form.n.into())
    }

    /// The four warps multiply together, so a wait in any one of them covers the shares of all four.
    fn wait_for_wgmma(&mut self, pending: u64) -> Flow {
        let finished = (self.warp.wgmma_groups.len() as u64).saturating_sub(pending) as usize;
        let Some(&(serial, due)) = self.warp.wgmma_groups.range(..finished).next_back() else { return Flow::Next };
        if due > self.grid.schedule.round {
            self.grid.schedule.progress();
            return Flow::Blocked(Wait::Wgmma);
        }
        if self.warpgroup_counts().iter().any(|&count| count < serial) {
            return Flow::Blocked(Wait::Wgmma);
        }
        self.warp.wgmma_groups.drain(..finished);
        self.on_wgmma_wait(serial);
        Flow::Next
    }
}
