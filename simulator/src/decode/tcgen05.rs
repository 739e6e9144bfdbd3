//! The `tcgen05` family.

use super::matrix::scale_count;
use super::{Decoded, Operand, Statement, unknown};
use crate::memory::space::Space;
use crate::numeric::types::Type;
use crate::program::{Address, Tcgen05, TcgenA, TcgenCopy, TcgenMma, Transfer};
use crate::tensor_core::{Format, Kind, LoadShape};

pub(super) fn decode(s: &mut Statement) -> Decoded<Tcgen05> {
    let action = s.take_with(Some).unwrap_or_default();
    s.ignore(&["sync", "aligned", "b32", "b64"]);
    let group = s.pick(&[("cta_group::1", false), ("cta_group::2", true)]).ok_or("it needs a `.cta_group`");
    Ok(match action {
        "alloc" => {
            let space = s.space();
            Tcgen05::Alloc { slot: s.address(0, space)?, columns: s.source(1)?, is_pair: group? }
        }
        "dealloc" => Tcgen05::Dealloc { address: s.source(0)?, columns: s.source(1)?, is_pair: group? },
        "relinquish_alloc_permit" => Tcgen05::Relinquish { is_pair: group? },
        "ld" if !s.has("red") => {
            let (at, count) = transfer(s, 1, "pack::16b")?;
            Tcgen05::Load { at, results: s.registers(0, count)? }
        }
        "st" => {
            let (at, count) = transfer(s, 0, "unpack::16b")?;
            Tcgen05::Store { at, values: s.sources(s.operands.len() - 1, count, Type::U32)? }
        }
        "wait::ld" | "wait::st" => Tcgen05::Wait { for_stores: action == "wait::st" },
        "fence::before_thread_sync" => Tcgen05::FenceBefore,
        "fence::after_thread_sync" => Tcgen05::FenceAfter,
        "commit" if s.take("mbarrier::arrive::one") => {
            let multicast = if s.take("multicast::cluster") { Some(s.source(1)?) } else { None };
            let space = s.space();
            Tcgen05::Commit { barrier: s.address(0, space)?, multicast, is_pair: group? }
        }
        "cp" => Tcgen05::Copy(copy(s, group?)?),
        "mma" => Tcgen05::Mma(mma(s, group?)?),
        _ => return unknown(),
    })
}

/// Tensor memory is no state space, so its addresses are read as plain numbers.
fn tensor_address(s: &Statement, index: usize) -> Decoded<Address> {
    s.address(index, Space::Global)
}

/// The part of tensor memory whose address is operand `index`, and the number of registers.
fn transfer(s: &mut Statement, index: usize, packing: &str) -> Decoded<(Transfer, usize)> {
    use LoadShape::*;
    let shape = match s.pick(&[("32x32b", Rows32), ("16x64b", Bits64), ("16x128b", Bits128), ("16x256b", Bits256)]) {
        Some(shape) => shape,
        None if s.take("16x32bx2") => Halves { split: s.constant(index + 1)? as u16 },
        None => return Err("it needs a shape".to_owned()),
    };
    let repeats = s.take_with(|name| name.strip_prefix('x')?.parse::<u8>().ok()).filter(|it| it.is_power_of_two());
    let count = usize::from(repeats.ok_or("it needs a count from `.x1` to `.x128`")?) * shape.registers();
    Ok((Transfer { address: tensor_address(s, index)?, shape, is_packed: s.take(packing) }, count))
}

fn copy(s: &mut Statement, is_pair: bool) -> Decoded<TcgenCopy> {
    let shapes = [
        ("128x256b", (128, 8)),
        ("4x256b", (4, 8)),
        ("128x128b", (128, 4)),
        ("64x128b", (64, 4)),
        ("32x128b", (32, 4)),
    ];
    let (rows, columns) = s.pick(&shapes).ok_or("it needs a shape")?;
    let row_of: fn(usize) -> Option<usize> = match (rows, s.take_any(&["warpx4", "warpx2::02_13", "warpx2::01_23"])) {
        (128, None) => Some,
        (4, None) => |lane| lane.is_multiple_of(32).then_some(lane / 32),
        (32, Some("warpx4")) => |lane| Some(lane % 32),
        (64, Some("warpx2::02_13")) => |lane| Some(lane % 64),
        (64, Some("warpx2::01_23")) => |lane| Some(lane / 64 * 32 + lane % 32),
        _ => return Err("this shape and multicast do not go together".to_owned()),
    };
    let packed = s.pick(&[("b4x16_p64", Format::E2m1), ("b6x16_p32", Format::E2m3)]).filter(|_| s.take("b8x16"));
    Ok(TcgenCopy { to: tensor_address(s, 0)?, descriptor: s.source(1)?, rows, columns, row_of, packed, is_pair })
}

fn mma(s: &mut Statement, is_pair: bool) -> Decoded<TcgenMma> {
    if s.has("sp") || s.has("ws") {
        return Err("the sparse and the weight-stationary MMA are not modelled".to_owned());
    }
    // The collector only spares a second read of A.
    s.ignore(&["collector::a::fill", "collector::a::use", "collector::a::lastuse", "collector::a::discard"]);
    let kind = s.take_with(Kind::named).ok_or("it needs a `.kind`")?;
    let scales = match scale_count(s, kind)? {
        Some(count) => Some((count, [tensor_address(s, 4)?, tensor_address(s, 5)?])),
        None => None,
    };
    let has_mask = matches!(s.operands.get(4), Some(Operand::List(_)));
    let disabled_lanes = if has_mask { s.sources(4, if is_pair { 8 } else { 4 }, Type::U32)? } else { Vec::new() };
    let next = if scales.is_some() { 6 } else { 4 + usize::from(has_mask) };
    Ok(TcgenMma {
        kind,
        d: tensor_address(s, 0)?,
        a: tensor_address(s, 1).map(TcgenA::Tensor).or_else(|_| s.source(1).map(TcgenA::Descriptor))?,
        b: s.source(2)?,
        instruction: s.source(3)?,
        scales,
        disabled_lanes,
        accumulates: s.source(next)?,
        shift: if s.operands.len() > next + 1 { s.constant(next + 1)? as u32 % 16 } else { 0 },
        is_pair,
    })
}
