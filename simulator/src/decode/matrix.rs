//! Tensor-core instructions, and the moves that feed them.

use super::{Decoded, Statement, unknown};
use crate::float::Float;
use crate::narrow::Format;
use crate::program::{Matrix, MatrixA, Op};
use crate::ptx::Type;
use crate::tensor_core::{Accumulator, MmaSync, Wgmma};

pub(super) fn decode(s: &mut Statement) -> Decoded {
    s.ignore(&["sync", "aligned"]);
    Ok(Op::Matrix(match s.name {
        "mma" => mma(s)?,
        "wgmma" => match s.take_with(Some) {
            Some("fence") => Matrix::WgmmaFence,
            Some("commit_group") => Matrix::WgmmaCommit,
            Some("wait_group") => Matrix::WgmmaWait { pending: s.constant(0)? },
            Some("mma_async") => wgmma(s)?,
            _ => return unknown(),
        },
        _ => matrix_move(s)?,
    }))
}

fn matrix_move(s: &mut Statement) -> Decoded<Matrix> {
    s.ignore(&["m8n8", "b16"]);
    let (space, transpose) = (s.space(), s.take("trans"));
    let count = s.pick(&[("x1", 1), ("x2", 2), ("x4", 4)]).unwrap_or(1);
    Ok(match s.name {
        "ldmatrix" => Matrix::Load { results: s.registers(0, count)?, address: s.address(1, space)?, transpose },
        "stmatrix" => {
            Matrix::Store { address: s.address(0, space)?, values: s.sources(1, count, Type::U32)?, transpose }
        }
        _ => Matrix::Transpose { result: s.register(0)?, value: s.source(1)? },
    })
}

/// Takes a shape such as `.m64n256k16`.
fn shape(s: &mut Statement) -> Decoded<[u32; 3]> {
    let shape = s.take_with(|name| {
        let (m, rest) = name.strip_prefix('m')?.split_once('n')?;
        let (n, k) = rest.split_once('k')?;
        Some([m.parse().ok()?, n.parse().ok()?, k.parse().ok()?])
    });
    shape.ok_or_else(|| "it needs a shape".to_owned())
}

fn accumulator(s: &mut Statement) -> Decoded<Accumulator> {
    match s.ty()?.float() {
        Some(Float::Single) => Ok(Accumulator::F32),
        Some(Float::Narrow(Format::F16)) => Ok(Accumulator::F16),
        _ => Err("only f32 and f16 accumulators are modelled".to_owned()),
    }
}

fn input(s: &mut Statement) -> Decoded<Format> {
    match s.ty()?.float() {
        Some(Float::Narrow(format)) => Ok(format),
        _ => Err("only f16, bf16, tf32 and fp8 inputs are modelled".to_owned()),
    }
}

fn mma(s: &mut Statement) -> Decoded<Matrix> {
    let [16, 8, k] = shape(s)? else { return Err("only the m16n8 shapes are modelled".to_owned()) };
    if !(s.take("row") && s.take("col")) {
        return Err("only `.row.col` is modelled".to_owned());
    }
    let form = MmaSync { k, accumulator: accumulator(s)?, a: input(s)?, b: input(s)? };
    if accumulator(s)? != form.accumulator {
        return Err("C and D must have the same type".to_owned());
    }
    form.check()?;
    let [a, b, d] = form.registers();
    let sources = |index, len| s.sources(index, len, Type::U32);
    Ok(Matrix::Mma { form, d: s.registers(0, d)?, a: sources(1, a)?, b: sources(2, b)?, c: sources(3, d)? })
}

fn wgmma(s: &mut Statement) -> Decoded<Matrix> {
    let [64, n, k] = shape(s)? else { return Err("M must be 64".to_owned()) };
    let (accumulator, a_format, b_format) = (accumulator(s)?, input(s)?, input(s)?);
    let a = match s.sources(1, 4, Type::U32) {
        Ok(registers) => MatrixA::Registers(std::array::from_fn(|index| registers[index])),
        Err(_) => MatrixA::Descriptor(s.source(1)?),
    };
    let is_set = |index| s.constant(index).map(|flag| flag == 1);
    let (transpose_a, transpose_b) = match (&a, s.operands.len()) {
        (MatrixA::Descriptor(_), 8) => (is_set(6)?, is_set(7)?),
        (MatrixA::Registers(_), 7) => (false, is_set(6)?),
        _ => s.expect_operands(6).map(|()| (false, false))?,
    };
    let (negate_a, negate_b) = (!is_set(4)?, !is_set(5)?);
    let form = Wgmma { n, k, a: a_format, b: b_format, accumulator, negate_a, negate_b, transpose_a, transpose_b };
    form.check()?;
    let d = s.registers(0, form.accumulator_registers())?;
    Ok(Matrix::Wgmma { form, d, a, b: s.source(2)?, scale_d: s.source(3)? })
}
