//! Asynchronous copies, and edits of tensor maps.

use super::access::{combine, reduction};
use super::{Decoded, Operand, Statement, lanes, unknown};
use crate::memory::space::Space;
use crate::numeric::types::Type;
use crate::program::{AsyncCopy, MapField, Mbarrier, Op, Prefix, Queue, Signal, Source, TensorCoords};
use crate::tensor_map::MAX_RANK;

const SIGNALS: &str = "mbarrier::complete_tx::bytes";

pub(super) fn decode(s: &mut Statement) -> Decoded {
    if s.name == "tensormap" {
        return tensor_map(s).map(Op::Copy);
    }
    if !s.take("async") {
        return unknown();
    }
    if s.take("prefetch") {
        s.ignore_rest();
        return Ok(Op::Hint);
    }
    if s.take("mbarrier") && s.take("arrive") {
        s.ignore(&["b64"]);
        let (space, op) = (s.space(), Mbarrier::ArriveAfterCopies { counted: s.take("noinc") });
        return Ok(Op::Mbarrier { address: s.address(0, space)?, op });
    }
    s.ignore_caching();
    let queue = if s.take("bulk") { Queue::Bulk } else { Queue::CpAsync };
    Ok(Op::Copy(match s.take_any(&["commit_group", "wait_group", "wait_all"]) {
        Some("commit_group") => AsyncCopy::Commit(queue),
        Some("wait_group") => {
            s.ignore(&["read"]);
            AsyncCopy::Wait { queue, pending: s.constant(0)?, commits: false }
        }
        Some(_) => AsyncCopy::Wait { queue, pending: 0, commits: true },
        None if s.name != "cp" => remote(s)?,
        None if queue == Queue::CpAsync => cp_async(s)?,
        None => bulk(s)?,
    }))
}

fn cp_async(s: &mut Statement) -> Decoded<AsyncCopy> {
    let (to, from) = (s.space(), s.space());
    let bytes @ (4 | 8 | 16) = s.constant(2)? else { return Err("it copies 4, 8 or 16 bytes".to_owned()) };
    let prefix = match s.operands.get(3) {
        None => Prefix::Bytes(Source::Constant(bytes)),
        Some(&Operand::Value(source)) if source.is_predicate() => Prefix::NoneIf(source),
        Some(_) => Prefix::Bytes(s.source(3)?),
    };
    Ok(AsyncCopy::CpAsync { to: s.address(0, to)?, from: s.address(1, from)?, bytes: bytes as u32, prefix })
}

fn bulk(s: &mut Statement) -> Decoded<AsyncCopy> {
    let (to, from, is_tensor) = (s.space(), s.space(), s.take("tensor"));
    let reduce = if s.take("reduce") { Some(reduction(s).ok_or("it needs an operation")?) } else { None };
    let barrier_at = if is_tensor { 2 } else { 3 };
    let signal = if s.take(SIGNALS) {
        let mask_at = barrier_at + 1 + usize::from(s.has("im2col"));
        let multicast = if s.take("multicast::cluster") { Some(s.source(mask_at)?) } else { None };
        let is_pair = s.take_any(&["cta_group::1", "cta_group::2"]) == Some("cta_group::2");
        Some(Signal { barrier: s.address(barrier_at, if is_pair { Space::Cluster } else { to })?, multicast, is_pair })
    } else if s.take("bulk_group") {
        None
    } else {
        return Err("it needs a completion mechanism".to_owned());
    };
    if !is_tensor {
        let reduce = match reduce {
            Some(reduction) => Some(s.ty().map(|ty| (ty, combine(reduction, ty, true)))?),
            None => None,
        };
        let (to, from) = (s.address(0, to)?, s.address(1, from)?);
        return Ok(AsyncCopy::Bulk { to, from, bytes: s.source(2)?, reduce, signal });
    }
    s.ignore(&["tile"]);
    let rank = s.pick(&[("1d", 1), ("2d", 2), ("3d", 3), ("4d", 4), ("5d", 5)]).ok_or("it needs a rank")?;
    let map_at = usize::from(signal.is_some());
    let (map, coordinates) = (s.address(map_at, Space::Generic)?, s.coordinates(map_at, rank)?);
    let offsets = match s.take_any(&["im2col", "im2col_no_offs"]) {
        Some(_) if rank < 3 => return Err("im2col needs a rank of 3 or more".to_owned()),
        Some("im2col") => Some(s.sources(3, rank - 2, Type::U32)?),
        Some(_) => Some(vec![Source::Constant(0); rank - 2]),
        None => None,
    };
    let at = TensorCoords { coordinates, offsets };
    match (signal, reduce) {
        (Some(signal), None) => Ok(AsyncCopy::TensorLoad { to: s.address(0, to)?, map, at, signal }),
        (None, reduce) => Ok(AsyncCopy::TensorStore { map, at, from: s.address(1, from)?, reduce }),
        _ => unknown(),
    }
}

fn remote(s: &mut Statement) -> Decoded<AsyncCopy> {
    s.take_ordering();
    s.ignore(&[SIGNALS]);
    let (space, len, ty) = (s.space(), s.vector_len(), s.ty()?);
    let combine = reduction(s).map(|reduction| combine(reduction, ty, false));
    let (to, barrier) = (s.address(0, space)?, s.address(2, space)?);
    Ok(AsyncCopy::Remote { to, values: s.sources(1, len, ty)?, ty, combine, barrier })
}

/// `clusterlaunchcontrol`. The answer to a request is four words: the first block's index, and 1 if it was cancelled.
pub(super) fn launch_control(s: &mut Statement) -> Decoded {
    s.ignore(&["async", SIGNALS, "b128", "b32", "pred"]);
    if s.take("try_cancel") {
        let (space, is_multicast) = (s.space(), s.take("multicast::cluster::all"));
        return Ok(Op::Copy(AsyncCopy::CancelCluster {
            to: s.address(0, space)?,
            barrier: s.address(1, space)?,
            is_multicast,
        }));
    }
    s.ignore(&["query_cancel", "v4"]);
    let words = match s.take_with(Some) {
        Some("get_first_ctaid") => 0..4,
        Some("get_first_ctaid::x") => 0..1,
        Some("get_first_ctaid::y") => 1..2,
        Some("get_first_ctaid::z") => 2..3,
        Some("is_canceled") => 3..4,
        _ => return unknown(),
    };
    let results = s.registers(0, words.len())?.into_iter().zip(words);
    let outputs = results.map(|(result, word)| (result, lanes(move |halves| halves[word / 2] >> (32 * (word % 2)))));
    Ok(Op::Compute { inputs: s.sources(1, 2, Type::U32)?, outputs: outputs.collect() })
}

fn tensor_map(s: &mut Statement) -> Decoded<AsyncCopy> {
    let space = s.space();
    if s.take("cp_fenceproxy") {
        s.ignore_rest();
        return Ok(AsyncCopy::PublishMap { to: s.address(0, space)?, from: s.address(1, Space::Shared)? });
    }
    s.ignore(&["replace", "tile", "b1024", "b32", "b64"]);
    let name = s.take_with(Some).unwrap_or_default();
    let axis = |first: u64| match s.constant(1)?.saturating_add(first) {
        axis if axis < MAX_RANK as u64 => Ok(axis as usize),
        _ => Err("a tensor map has no such dimension".to_owned()),
    };
    let field = match name {
        "global_address" => MapField::Address,
        "rank" => MapField::Rank,
        "global_dim" => MapField::Dim(axis(0)?),
        "global_stride" => MapField::Stride(axis(1)?),
        "box_dim" => MapField::BoxDim(axis(0)?),
        "element_stride" => MapField::ElementStride(axis(0)?),
        "elemtype" => MapField::Element,
        "swizzle_mode" => MapField::Swizzle,
        "fill_mode" => MapField::Fill,
        "interleave_layout" if s.constant(1) == Ok(0) => MapField::Interleave,
        _ => return Err(format!("`.{name}` is not modelled here")),
    };
    let map = s.address(0, space)?;
    Ok(AsyncCopy::EditMap { map, field, value: s.source(s.operands.len() - 1)? })
}
