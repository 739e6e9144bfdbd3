//! Loads, stores, atomics, and arithmetic on addresses.

use std::sync::Arc;

use super::{Decoded, Statement};
use crate::memory::space::{RANK_SHIFT, Space};
use crate::numeric::float::{Float, Unrounded, extreme};
use crate::numeric::narrow::{Cvt, Rounding};
use crate::numeric::types::Type;
use crate::program::{Access, Combine, Op, Reduction, Source};

pub(super) fn decode(s: &mut Statement) -> Decoded {
    let (polls, space) = (s.take_ordering(), s.space());
    s.ignore_caching();
    let (len, ty) = s.vector_type()?;
    Ok(Op::Access(match s.name {
        "ld" | "ldu" => Access::Load { results: s.registers(0, len)?, address: s.address(1, space)?, ty, polls },
        "st" => Access::Store { address: s.address(0, space)?, values: s.sources(1, len, ty)?, ty },
        _ => {
            let at = usize::from(s.name == "atom");
            let reduction = reduction(s).ok_or("it needs an operation")?;
            let swaps = reduction == Reduction::CompareAndSwap;
            if len > 1 && ty.float().is_none() {
                if (len, ty.bits) != (2, 64) || !(swaps || reduction == Reduction::Exchange) {
                    return Err("only floats come in vectors, and only `exch` and `cas` in 128 bits".to_owned());
                }
                let expected = if swaps { Some(s.sources(2, 2, ty)?) } else { None };
                let (results, values) = (s.registers(0, 2)?, s.sources(2 + usize::from(swaps), 2, ty)?);
                return Ok(Op::Access(Access::WideSwap { results, address: s.address(1, space)?, expected, values }));
            }
            Access::Atomic {
                results: if at == 1 { s.registers(0, len)? } else { Vec::new() },
                address: s.address(at, space)?,
                values: s.sources(at + 1, len, ty)?,
                second: if swaps { s.typed_source(at + 2, ty)? } else { Source::Constant(0) },
                ty,
                // An f32 addition flushes subnormals in global memory, and keeps them in shared memory.
                op: combine(reduction, ty, !matches!(space, Space::Shared | Space::Cluster)),
            }
        }
    }))
}

pub(super) fn reduction(s: &mut Statement) -> Option<Reduction> {
    use Reduction::*;
    s.ignore(&["noftz"]);
    s.pick(&[
        ("add", Add),
        ("min", Min),
        ("max", Max),
        ("inc", Increment),
        ("dec", Decrement),
        ("and", And),
        ("or", Or),
        ("xor", Xor),
        ("exch", Exchange),
        ("cas", CompareAndSwap),
    ])
}

/// `st.bulk`
pub(super) fn zero(s: &mut Statement) -> Decoded {
    s.ignore(&["bulk", "weak"]);
    let space = s.space();
    Ok(Op::Access(Access::Zero { address: s.address(0, space)?, bytes: s.source(1)? }))
}

/// The function that applies `reduction` to values of type `ty`. `flush` flushes f32 subnormals to zero.
pub(crate) fn combine(reduction: Reduction, ty: Type, flush: bool) -> Combine {
    let greater = reduction == Reduction::Max;
    let element = move |[old, value, second, _]: [u64; 4]| match (reduction, ty.float()) {
        (Reduction::Add, Some(float)) => {
            let flushed = |word| float.flushed(word, flush && float == Float::Single);
            let sum = Unrounded::sum(float.value(flushed(old)), float.value(flushed(value)), Rounding::NearestEven);
            flushed(float.round(sum, Cvt::default()))
        }
        (Reduction::Min | Reduction::Max, Some(float)) => {
            float.nearest(extreme(float.value(old), float.value(value), greater))
        }
        (Reduction::Add, None) => old.wrapping_add(value),
        (Reduction::Min, None) => ty.value(old).min(ty.value(value)) as u64,
        (Reduction::Max, None) => ty.value(old).max(ty.value(value)) as u64,
        (Reduction::Increment, _) if ty.value(old) >= ty.value(value) => 0,
        (Reduction::Increment, _) => old.wrapping_add(1),
        (Reduction::Decrement, _) if ty.value(old) == 0 || ty.value(old) > ty.value(value) => value,
        (Reduction::Decrement, _) => old.wrapping_sub(1),
        (Reduction::And, _) => old & value,
        (Reduction::Or, _) => old | value,
        (Reduction::Xor, _) => old ^ value,
        (Reduction::Exchange, _) => value,
        (Reduction::CompareAndSwap, _) if ty.value(old) == ty.value(value) => second,
        (Reduction::CompareAndSwap, _) => old,
    };
    Arc::new(move |old, value, second| ty.each([old, value, second, 0], element))
}

pub(super) fn address_arithmetic(s: &mut Statement) -> Decoded {
    const RANK_MASK: u64 = 0xFF << RANK_SHIFT;
    let space = s.space();
    let window = space.window();
    if s.name == "isspacep" {
        return is_in_space(s, space);
    }
    let ty = s.ty()?;
    let from_generic = s.take("to");
    match s.name {
        "cvta" if from_generic => s.compute(1, ty, move |[a, ..]| a.wrapping_sub(window)),
        "cvta" => s.compute(1, ty, move |[a, ..]| a.wrapping_add(window)),
        "mapa" => s.compute(2, ty, |[a, rank, ..]| a & !RANK_MASK | u64::from((rank as u32).min(0xFF)) << RANK_SHIFT),
        _ => s.compute(1, ty, |[a, ..]| (a & RANK_MASK) >> RANK_SHIFT),
    }
}

fn is_in_space(s: &Statement, space: Space) -> Decoded {
    let mut op = s.compute(1, Type::U32, move |[address, own, ..]| {
        u64::from(match Space::of(address) {
            Space::Cluster if space == Space::Shared => address as u32 >> RANK_SHIFT == own as u32 >> RANK_SHIFT,
            // Kernel parameters lie within the global window.
            Space::Param if space == Space::Global => true,
            found => found == space,
        })
    })?;
    if let Op::Compute { inputs, .. } = &mut op {
        inputs.push(Source::Shared(0));
    }
    Ok(op)
}
