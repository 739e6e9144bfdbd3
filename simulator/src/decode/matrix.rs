//! Tensor-core instructions, and the moves that feed them.

use super::{Decoded, Statement, unknown};
use crate::numeric::float::Float;
use crate::numeric::narrow::Format;
use crate::numeric::types::Type;
use crate::program::{Matrix, MatrixA, MmaOperands, Op, Register, ScaleOperand, Source, Width};
use crate::tensor_core::{
    Accumulator, Datapath, Inputs, IntegerPath, Kind, MatrixShape, Mma, Product, ScaleCount, ScaleType, Term, Wgmma,
};

pub(super) fn decode(s: &mut Statement) -> Decoded {
    s.ignore(&["sync", "aligned"]);
    if s.has("sp") || s.has("sp::ordered_metadata") {
        return Err("sparse MMA is not modelled".to_owned());
    }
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
    let (space, transpose) = (s.space(), s.take("trans"));
    let matrices = s.pick(&[("x1", 1), ("x2", 2), ("x4", 4)]).unwrap_or(1);
    let (shape, count) = match (s.take_any(&["m8n8", "m16n16", "m16n8", "m8n16"]), s.take_any(&["b16", "b8", "b8x16"]))
    {
        (Some("m8n8"), _) => (if transpose { MatrixShape::Transposed } else { MatrixShape::Plain }, matrices),
        (Some("m16n16"), Some("b8")) if transpose && matrices < 4 => (MatrixShape::Bytes16x16, 2 * matrices),
        (Some("m16n8"), Some("b8")) if transpose => (MatrixShape::Bytes16x8, matrices),
        (Some("m8n16"), Some("b8x16")) if s.take("b4x16_p64") => (MatrixShape::Packed { bits: 4 }, matrices),
        (Some("m8n16"), Some("b8x16")) if s.take("b6x16_p32") => (MatrixShape::Packed { bits: 6 }, matrices),
        _ => return Err("this shape and type are not modelled".to_owned()),
    };
    Ok(match s.name {
        "ldmatrix" => Matrix::Load { results: s.registers(0, count)?, address: s.address(1, space)?, shape },
        "stmatrix" => Matrix::Store { address: s.address(0, space)?, values: s.sources(1, count, Type::U32)?, shape },
        _ => Matrix::Transpose { result: s.register(0)?, value: s.source(1)? },
    })
}

/// Takes a shape such as `.m64n256k16`.
pub(super) fn shape(s: &mut Statement) -> Decoded<[u32; 3]> {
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
        _ => Err("the accumulator must be f16, f32 or s32".to_owned()),
    }
}

fn narrow_input(s: &mut Statement) -> Decoded<Format> {
    match s.ty()?.float() {
        Some(Float::Narrow(format)) => Ok(format),
        _ => Err("a float accumulator needs inputs of a narrower float type".to_owned()),
    }
}

fn integer_input(s: &mut Statement) -> Decoded<Type> {
    let ty = s.take_with(|name| Type::packed_integer(name, &["u8", "s8", "u4", "s4", "b1"]));
    ty.ok_or_else(|| "an s32 accumulator needs inputs of 8, 4 or 1 bits".to_owned())
}

/// Takes the types of D, A and B.
pub(super) fn inputs(s: &mut Statement) -> Decoded<Inputs> {
    if !s.take("s32") {
        return Ok(Inputs::Floats(Datapath { accumulator: accumulator(s)?, a: narrow_input(s)?, b: narrow_input(s)? }));
    }
    let (a, b) = (integer_input(s)?, integer_input(s)?);
    let term = match a.bits {
        bits if bits != b.bits => return Err("A and B must have the same width".to_owned()),
        1 => s
            .pick(&[("and", Term::And), ("xor", Term::Xor)])
            .filter(|_| s.take("popc"))
            .ok_or("it needs an operation")?,
        _ => Term::Product,
    };
    Ok(Inputs::Integers(IntegerPath { a, b, term, satfinite: s.take("satfinite") }))
}

/// The low and the high word of a 64-bit register.
fn words(register: Register) -> Decoded<[Register; 2]> {
    match register.width {
        Width::Double => Ok([0, 1].map(|half| Register { row: register.row + half, width: Width::Word })),
        _ => Err("its registers must have 64 bits".to_owned()),
    }
}

pub(super) fn double_operands(s: &mut Statement, m: u32, k: u32) -> Decoded<Matrix> {
    let (form, ty) = (Mma::Double { m, k, rounding: s.rounding().unwrap_or_default() }, s.ty()?);
    s.ignore(&["f64"]);
    let [a, b, d] = form.registers()?.map(|words| words / 2);
    let split = |source| match source {
        Source::Register(register) => Ok(words(register)?.map(Source::Register)),
        Source::Constant(bits) => Ok([bits, bits >> 32].map(Source::Constant)),
        _ => unknown(),
    };
    let sources = |index, len| -> Decoded<Vec<_>> {
        Ok(s.sources(index, len, ty)?.into_iter().map(split).collect::<Decoded<Vec<_>>>()?.concat())
    };
    let results = s.registers(0, d)?.into_iter().map(words).collect::<Decoded<Vec<_>>>()?.concat();
    Ok(Matrix::Mma {
        form,
        tiles: vec![MmaOperands { d: results, a: sources(1, a)?, b: sources(2, b)?, c: sources(3, d)? }],
    })
}

/// Takes `.block_scale` and the size of its blocks, if `kind` has them.
pub(super) fn scale_count(s: &mut Statement, kind: Kind) -> Decoded<Option<ScaleCount>> {
    if !kind.is_scaled() {
        return Ok(None);
    }
    let of_32 = if kind == Kind::Mxf8f6f4 { 1 } else { 2 };
    let sizes = [("scale_vec::1X", 1), ("scale_vec::2X", 2), ("scale_vec::4X", 4), ("block16", 4), ("block32", of_32)];
    match (kind, s.pick(&sizes).unwrap_or(of_32)) {
        (Kind::Mxf8f6f4, count @ 1) | (Kind::Mxf4 | Kind::Mxf4nvf4, count @ 2) | (Kind::Mxf4nvf4, count @ 4)
            if s.take("block_scale") =>
        {
            Ok(Some(count))
        }
        _ => Err("this `.kind` needs `.block_scale`, and a size of block that suits it".to_owned()),
    }
}

fn scaled_mma(s: &mut Statement, kind: Kind, count: ScaleCount, k: u32) -> Decoded<Matrix> {
    let scale = s.pick(&[("ue8m0", ScaleType::Ue8m0), ("ue4m3", ScaleType::Ue4m3)]).ok_or("it needs a scale type")?;
    let (Inputs::Floats(path), Accumulator::F32) = (inputs(s)?, accumulator(s)?) else { return unknown() };
    let product = Product::scaled(kind, path, scale, count)?;
    if k != product.depth() {
        return Err(format!("K is {k}; for this `.kind` it must be {}", product.depth()));
    }
    let sources = |index, len| s.sources(index, len, Type::U32);
    let scales = |index| {
        let selectors = sources(index + 1, 2)?;
        Ok::<_, String>(ScaleOperand { data: s.source(index)?, byte: selectors[0], thread: selectors[1] })
    };
    let tile = MmaOperands { d: s.registers(0, 4)?, a: sources(1, 4)?, b: sources(2, 2)?, c: sources(3, 4)? };
    Ok(Matrix::ScaledMma { product, tile, scales: Box::new([scales(4)?, scales(6)?]) })
}

fn mma(s: &mut Statement) -> Decoded<Matrix> {
    let [m, 8, k] = shape(s)? else { return Err("N must be 8".to_owned()) };
    if !(s.take("row") && s.take("col")) {
        return Err("only `.row.col` is modelled".to_owned());
    }
    if s.has("f64") {
        return double_operands(s, m, k);
    }
    if let Some(kind) = s.take_with(Kind::named)
        && let Some(count) = scale_count(s, kind)?
    {
        return scaled_mma(s, kind, count, k);
    }
    let form = match inputs(s)? {
        Inputs::Integers(path) if s.take("s32") => Mma::Integer { m, k, path },
        Inputs::Floats(_) if m != 16 => return Err("on narrow floats, only the m16n8 shapes are modelled".to_owned()),
        Inputs::Floats(path) if accumulator(s)? == path.accumulator => Mma::Narrow { k, path },
        _ => return Err("C and D must have the same type".to_owned()),
    };
    let [a, b, d] = form.registers()?;
    let sources = |index, len| s.sources(index, len, Type::U32);
    let tile = MmaOperands { d: s.registers(0, d)?, a: sources(1, a)?, b: sources(2, b)?, c: sources(3, d)? };
    Ok(Matrix::Mma { form, tiles: vec![tile] })
}

fn wgmma(s: &mut Statement) -> Decoded<Matrix> {
    let [64, n, k] = shape(s)? else { return Err("M must be 64".to_owned()) };
    let inputs = inputs(s)?;
    let has_scales = matches!(inputs, Inputs::Floats(_));
    let a = match s.sources(1, 4, Type::U32) {
        Ok(registers) => MatrixA::Registers(std::array::from_fn(|index| registers[index])),
        Err(_) => MatrixA::Descriptor(s.source(1)?),
    };
    let is_set = |index| s.constant(index).map(|flag| flag == 1);
    let (transpose_a, transpose_b) = match (&a, s.operands.len()) {
        _ if !has_scales => s.expect_operands(4).map(|()| (false, false))?,
        (MatrixA::Descriptor(_), 8) => (is_set(6)?, is_set(7)?),
        (MatrixA::Registers(_), 7) => (false, is_set(6)?),
        _ => s.expect_operands(6).map(|()| (false, false))?,
    };
    let (negate_a, negate_b) = (has_scales && !is_set(4)?, has_scales && !is_set(5)?);
    let form = Wgmma { n, k, inputs, negate_a, negate_b, transpose_a, transpose_b };
    form.check()?;
    let d = s.registers(0, form.accumulator_registers())?;
    Ok(Matrix::Wgmma { form, d, a, b: s.source(2)?, scale_d: s.source(3)? })
}
