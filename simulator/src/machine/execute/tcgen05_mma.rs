//! `tcgen05.mma` and `tcgen05.cp`, which read shared memory through descriptors and write tensor memory.

use std::ops::Range;

use super::tcgen05::Corner;
use crate::check::findings::Cause;
use crate::check::tensor_memory::Operation;
use crate::finding::{Finding, FindingKind, Outcome, fault};
use crate::machine::turn::Turn;
use crate::memory::tensor::{BAND_LANES, LANES, Patch};
use crate::numeric::narrow::{Cvt, power_of_two};
use crate::program::{Address, Source, TcgenA, TcgenCopy, TcgenMma};
use crate::tensor_core::{Accumulator, Column, Format, Line, Product, Scales, Shape, SharedOperand, WARP_ROWS, expand};

/// The columns of tensor memory that hold one instruction's line of A.
const LINE_COLUMNS: u32 = (size_of::<Line>() / size_of::<u32>()) as u32;
/// One column of tensor memory holds the block scales of this many rows of A or columns of B.
const SCALE_LINES: u32 = 32;
/// CUTLASS keeps the scale byte in the top two bits of the scales' address, which the hardware ignores.
const SCALE_ADDRESS_MASK: u64 = (1 << 30) - 1;

/// Where an MMA's A comes from.
#[derive(Clone, Copy)]
enum Left {
    Shared(SharedOperand),
    Tensor(Corner),
}

/// The operands of one MMA, resolved.
struct Operands {
    shape: Shape,
    d: Corner,
    a: Left,
    /// All of B, in groups of eight columns.
    b: Vec<[Line; 8]>,
    /// The first column of A's scales, and of B's.
    scales: Option<[u32; 2]>,
    /// The factor of the old accumulator, or `None` if it is discarded.
    kept: Option<f32>,
}

impl Turn<'_, '_> {
    fn tensor_address(&self, address: Address) -> u64 {
        self.value(address.base, self.first_lane()).wrapping_add(address.offset)
    }

    /// The blocks that an instruction acts on.
    fn group(&mut self, is_pair: bool) -> Outcome<Range<usize>> {
        let own = self.warp.rank;
        let ranks = if is_pair { own & !1..(own | 1) + 1 } else { own..own + 1 };
        ranks.clone().try_for_each(|rank| self.cluster.shared(own, rank).map(drop)).map(|()| ranks)
    }

    fn shared_operand(&self, descriptor: Source, is_mn_major: bool, element_bytes: usize) -> Outcome<SharedOperand> {
        let descriptor = self.value(descriptor, self.first_lane());
        if descriptor >> 61 == 1 {
            fault!(Unsupported, "the 128-byte swizzle in units of 32 bytes is not modelled");
        } else if is_mn_major && element_bytes == 4 {
            fault!(IllegalInstruction, "tf32 that is not K-major needs the 128-byte swizzle in units of 32 bytes");
        }
        SharedOperand::of_tcgen05(descriptor, is_mn_major, element_bytes)
            .map_err(|reason| Finding::new(FindingKind::IllegalInstruction, reason))
    }

    /// Reads the first `bytes` of each of an operand's first `groups` of eight lines. Returns them, and their taint.
    fn read_lines(
        &mut self,
        rank: usize,
        operand: SharedOperand,
        [groups, bytes]: [u32; 2],
        packed: Option<Format>,
    ) -> Outcome<(Vec<[Line; 8]>, Cause)> {
        let shared = self.cluster.blocks[rank].shared.whole();
        let lines = (0..groups).map(|group| operand.read_start(group, bytes, shared)).collect::<Result<Vec<_>, _>>();
        let mut lines = lines.map_err(|error| Finding::new(FindingKind::OutOfBounds, error.to_string()))?;
        if let Some(format) = packed {
            lines.as_flattened_mut().iter_mut().for_each(|line| expand(line, format));
        }
        Ok((lines, self.on_operand_read(rank, &|| operand.footprint_of_starts(0..groups, bytes))?))
    }

    pub(super) fn copy_to_tensor(&mut self, copy: &TcgenCopy) -> Outcome {
        let Corner { lane: skipped, column } = Corner::of(self.tensor_address(copy.to));
        if skipped >= if copy.rows == 4 { LANES / 4 } else { 1 } {
            fault!(OutOfBounds, "`tcgen05.cp` fills every quarter of the lanes, and cannot start at lane {skipped}");
        }
        let (operand, patch) =
            (self.shared_operand(copy.descriptor, false, 1)?, Patch::new(0..LANES, column..column + copy.columns));
        for rank in self.group(copy.is_pair)? {
            self.cluster.blocks[rank].tensor.require("copy", &patch.columns)?;
            let (lines, cause) =
                self.read_lines(rank, operand, [copy.rows.div_ceil(8) as u32, 32 * copy.columns], copy.packed)?;
            let cells = &mut self.cluster.blocks[rank].tensor.cells[column as usize..][..copy.columns as usize];
            for (lane, row) in
                (0..LANES as usize).filter_map(|lane| Some((lane + skipped as usize, (copy.row_of)(lane)?)))
            {
                let words = lines.as_flattened()[row].as_chunks().0;
                cells.iter_mut().zip(words).for_each(|(cells, &word)| cells[lane] = u32::from_le_bytes(word));
            }
            self.on_tensor_write(Operation::Copy, rank, patch.clone(), cause);
        }
        self.grid.schedule.spend(8)
    }

    pub(super) fn multiply_in_tensor(&mut self, mma: &TcgenMma) -> Outcome {
        let (descriptor, count) =
            (self.value(mma.instruction, self.first_lane()) as u32, mma.scales.map_or(1, |it| it.0));
        let shape = Shape::new(descriptor, mma.kind, count, mma.is_pair).map_err(|reason| {
            Finding::new(
                FindingKind::IllegalInstruction,
                format!("the instruction descriptor is {descriptor:#010x}; {reason}"),
            )
        })?;
        if shape.is_folded() && mma.scales.is_some() {
            fault!(Unsupported, "the layout of block scales for a CTA pair at M = 128 is not modelled");
        }
        let d = Corner::of(self.tensor_address(mma.d));
        let a = match mma.a {
            TcgenA::Descriptor(a) => {
                Left::Shared(self.shared_operand(a, shape.is_mn_major[0], shape.element_bytes())?)
            }
            TcgenA::Tensor(_) if shape.is_mn_major[0] => {
                fault!(IllegalInstruction, "an A in tensor memory must be K-major")
            }
            TcgenA::Tensor(a) => Left::Tensor(Corner::of(self.tensor_address(a))),
        };
        if !(d.lane == 0 || d.lane == BAND_LANES && shape.m == 64) || matches!(a, Left::Tensor(a) if a.lane != d.lane) {
            fault!(
                IllegalInstruction,
                "an accumulator starts at lane 0, or at M = 64 at lane 16, and so does its A; this is at {}",
                d.lane
            );
        }
        let (ranks, b) =
            (self.group(mma.is_pair)?, self.shared_operand(mma.b, shape.is_mn_major[1], shape.element_bytes())?);
        let scale_column = |address| Corner::of(self.tensor_address(address) & SCALE_ADDRESS_MASK).column;
        let scales = mma.scales.map(|(_, both)| both.map(scale_column));
        let kept =
            (self.value(mma.accumulates, self.first_lane()) & 1 == 1).then(|| power_of_two(-(mma.shift as i32)) as f32);
        let (mut operands, mut of_b) = (Operands { shape, d, a, b: Vec::new(), scales, kept }, Cause::NONE);
        for rank in ranks.clone() {
            let (lines, cause) =
                self.read_lines(rank, b, [shape.n / 8 / ranks.len() as u32, 256], shape.packed_formats()[1])?;
            operands.b.extend(lines);
            of_b = self.grid.checker.findings.union(of_b, cause);
        }
        for (index, rank) in ranks.clone().enumerate() {
            let words =
                mma.disabled_lanes.iter().skip(4 * index).take(4).map(|&it| self.value(it, self.first_lane()) as u32);
            let disabled = words.rfold(0, |mask, word| mask << 32 | u128::from(word));
            self.multiply_in_block(rank, &operands, disabled, of_b)?;
        }
        self.grid.summary.tensor_core_instructions += 1;
        self.grid.schedule.spend((shape.m / BAND_LANES * shape.n).into())
    }

    /// One block's share of an MMA. `disabled` has a bit for each lane that is left as it is.
    fn multiply_in_block(&mut self, rank: usize, operands: &Operands, disabled: u128, of_b: Cause) -> Outcome {
        let Operands { shape, d, a, scales, kept, .. } = *operands;
        let bands = shape.bands().fold(0, |bands, band| bands | 1 << ((d.lane + band.lane) / BAND_LANES));
        let patch = |first: u32, count: u32| Patch { bands, columns: first..first + count };
        let sums = patch(d.column, shape.columns());
        let mut inputs: Vec<_> = kept.map(|_| sums.clone()).into_iter().collect();
        let (rows, of_a) = match a {
            Left::Shared(a) => self.read_lines(rank, a, [shape.block_rows() / 8, 256], shape.packed_formats()[0])?,
            Left::Tensor(a) => {
                inputs.push(patch(a.column, LINE_COLUMNS));
                Default::default()
            }
        };
        if let Some([of_a, of_b]) = scales {
            // Each quarter of the lanes reads only its own column of A's scales.
            let quarter =
                |index: u32| Patch::new(SCALE_LINES * index..SCALE_LINES * (index + 1), of_a + index..of_a + index + 1);
            inputs.extend((0..LANES / SCALE_LINES).map(quarter).chain([patch(of_b, shape.n.div_ceil(SCALE_LINES))]));
        }
        let memory = &mut self.cluster.blocks[rank].tensor;
        memory.require("write", &sums.columns)?;
        inputs.iter().try_for_each(|input| memory.require("read", &input.columns))?;
        operands.accumulate(rows.as_flattened(), disabled, &mut memory.cells);
        self.on_tensor_mma(rank, sums, inputs, [of_a, of_b]);
        Ok(())
    }
}

impl Operands {
    /// Updates one block's accumulator. `rows` are that block's of A, unless A is in tensor memory.
    fn accumulate(&self, rows: &[Line], disabled: u128, cells: &mut [[u32; LANES as usize]]) {
        let Self { shape, d, scales, kept, .. } = *self;
        let is_half = matches!(shape.product, Product::Floats(path) if path.accumulator == Accumulator::F16);
        let widen = |word: u32| match kept {
            None => 0.0,
            Some(factor) if is_half => Format::F16.widen(word) * factor,
            // An s32 accumulator keeps its bits only if it is not multiplied.
            Some(1.0) => f32::from_bits(word),
            Some(factor) => f32::from_bits(word) * factor,
        };
        let narrow = |sum: f32| if is_half { Format::F16.narrow(sum, Cvt::default()) } else { sum.to_bits() };
        for band in shape.bands() {
            let lane = (d.lane + band.lane) as usize;
            // The scales of line i are in column i / 32, and at lane i % 32 of the quarter that multiplies.
            let scales_of = |cells: &[[u32; LANES as usize]], side: usize, line: u32| -> Scales {
                let Some(first) = scales else { return [0; 4] };
                let word =
                    cells[(first[side] + line / SCALE_LINES) as usize][lane / 32 * 32 + (line % SCALE_LINES) as usize];
                (word >> (8 * shape.scale_bytes[side])).to_le_bytes()
            };
            let lines: [Line; WARP_ROWS] = std::array::from_fn(|row| match self.a {
                Left::Shared(_) => rows[band.row as usize + row],
                Left::Tensor(a) => {
                    std::array::from_fn(|byte| cells[a.column as usize + byte / 4][lane + row].to_le_bytes()[byte % 4])
                }
            });
            let of_rows = std::array::from_fn(|row| scales_of(cells, 0, band.row + row as u32));
            let decoded = shape.product.band(&lines, &of_rows, shape.negates);
            for first in (0..shape.columns()).step_by(8) {
                let of_columns = std::array::from_fn(|column| scales_of(cells, 1, first + column as u32));
                let group = &mut cells[(d.column + first) as usize..][..8];
                let mut sums: [Column; 8] =
                    std::array::from_fn(|column| std::array::from_fn(|row| widen(group[column][lane + row])));
                decoded.accumulate(&self.b[(band.column + first) as usize / 8], &of_columns, &mut sums);
                for (cells, sums) in group.iter_mut().zip(sums) {
                    let enabled = sums.into_iter().zip(lane..).filter(|(_, lane)| disabled >> lane & 1 == 0);
                    enabled.for_each(|(sum, lane)| cells[lane] = narrow(sum));
                }
            }
        }
    }
}
