//! `wgmma.mma_async`, one warp's share at a time.

use std::ops::Range;

use super::arithmetic::{Accumulator, Datapath, Generation};
use super::descriptor::{OperandOutOfRange, SharedOperand};
use super::fast_path::DecodedA;
use super::{IntegerPath, LINE_BYTES, Register, WARP_ROWS, fragment};

/// The types of A, B and the accumulator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Inputs {
    Floats(Datapath),
    Integers(IntegerPath),
}

/// The shape, types and immediates of a `wgmma`. Call the other methods only after [`check`](Self::check) has passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Wgmma {
    pub n: u32,
    pub k: u32,
    pub inputs: Inputs,
    /// `imm-scale-a` is -1.
    pub negate_a: bool,
    /// `imm-scale-b` is -1.
    pub negate_b: bool,
    /// `imm-trans-a` is 1: A is M-major in shared memory.
    pub transpose_a: bool,
    /// `imm-trans-b` is 1: B is N-major.
    pub transpose_b: bool,
}

/// Where A comes from.
#[derive(Clone, Copy, Debug)]
pub(crate) enum OperandA<'a> {
    /// The descriptor of all 64 rows.
    Shared(u64),
    /// This warp's fragment.
    Registers(&'a [Register; 4]),
}

impl Wgmma {
    /// Says why PTX has no such instruction, if it has none.
    pub fn check(&self) -> Result<(), String> {
        let Self { n, k, .. } = *self;
        let bits = match self.inputs {
            Inputs::Floats(datapath) => datapath.check().map(|()| 8 * datapath.a.bytes())?,
            Inputs::Integers(path) if path.a.bits == 4 => return Err("only `mma` multiplies 4-bit integers".to_owned()),
            Inputs::Integers(path) => path.a.bits as usize,
        };
        let depth = 8 * LINE_BYTES / bits;
        if !(8..=256).contains(&n) || !n.is_multiple_of(8) {
            Err(format!("N is {n}; it must be a multiple of 8 from 8 to 256"))
        } else if k as usize != depth {
            Err(format!("K is {k}; for {bits}-bit operands it must be {depth}"))
        } else if (self.transpose_a || self.transpose_b) && bits != 16 {
            Err(format!("{bits}-bit operands must be K-major; only f16 and bf16 can be transposed"))
        } else {
            Ok(())
        }
    }

    /// How many registers of D each thread has.
    pub fn accumulator_registers(&self) -> usize {
        let accumulator =
            if let Inputs::Floats(datapath) = self.inputs { datapath.accumulator } else { Accumulator::F32 };
        self.n as usize / 8 * accumulator.registers_per_group()
    }

    /// Computes the 16 rows of D that belong to warp `warp` (0 to 3) of the warpgroup.
    ///
    /// `shared` starts at shared address 0, and `d` is [`accumulator_registers`](Self::accumulator_registers) long.
    /// Without `scale_d`, the old values of `d` are discarded. After an error, part of `d` may have been updated.
    pub fn run_warp(
        &self,
        warp: u32,
        a: OperandA<'_>,
        b_descriptor: u64,
        shared: &[u8],
        scale_d: bool,
        d: &mut [Register],
    ) -> Result<(), OperandOutOfRange> {
        assert_eq!(d.len(), self.accumulator_registers());
        let rows = match a {
            OperandA::Registers(registers) => fragment::a_rows(registers),
            OperandA::Shared(descriptor) => {
                let a = SharedOperand::new(descriptor, self.transpose_a);
                let groups = [a.read_group(2 * warp, shared)?, a.read_group(2 * warp + 1, shared)?];
                std::array::from_fn(|row| groups[row / 8][row % 8])
            }
        };
        let b = SharedOperand::new(b_descriptor, self.transpose_b);
        let datapath = match self.inputs {
            Inputs::Floats(datapath) => datapath,
            Inputs::Integers(path) => {
                if !scale_d {
                    d.fill([0; 32]);
                }
                return (0..).zip(d.chunks_exact_mut(4)).try_for_each(|(group, registers)| {
                    b.read_group(group, shared).map(|columns| path.accumulate(&rows, &columns, registers))
                });
            }
        };
        let (decoded, accumulator) =
            (DecodedA::new(datapath, Generation::Hopper, &rows, self.negate_a != self.negate_b), datapath.accumulator);
        for (group, registers) in (0..).zip(d.chunks_exact_mut(accumulator.registers_per_group())) {
            let mut columns =
                if scale_d { fragment::read_accumulators(accumulator, registers) } else { [[0.0; WARP_ROWS]; 8] };
            decoded.accumulate(&b.read_group(group, shared)?, &mut columns);
            fragment::write_accumulators(accumulator, &columns, registers);
        }
        Ok(())
    }

    /// The shared bytes of A that warp `warp` reads, as ascending ranges.
    pub fn a_footprint(&self, warp: u32, descriptor: u64) -> Vec<Range<u32>> {
        SharedOperand::new(descriptor, self.transpose_a).footprint(2 * warp..2 * warp + 2)
    }

    /// The shared bytes of B, which every warp reads, as ascending ranges.
    pub fn b_footprint(&self, descriptor: u64) -> Vec<Range<u32>> {
        SharedOperand::new(descriptor, self.transpose_b).footprint(0..self.n / 8)
    }
}
