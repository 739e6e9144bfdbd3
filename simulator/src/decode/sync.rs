//! Warp-level collectives (`shfl`, `vote`, `redux`, `match`, `elect`), and barriers of every kind.

use std::sync::Arc;

use super::access::{combine, reduction};
use super::{Decoded, Statement, unknown};
use crate::memory::mbarrier::State;
use crate::numeric::narrow::CANONICAL_NAN;
use crate::numeric::types::Type;
use crate::program::{Barrier, BarrierMode, Exchange, Mbarrier, Op, SINK, Shuffle, Source, Tally};

const ALL: Tally = |_, falses| (falses == 0).into();
const ANY: Tally = |trues, _| (trues != 0).into();
const UNIFORM: Tally = |trues, falses| (trues == 0 || falses == 0).into();
const TRUES: Tally = |trues, _| trues;

pub(super) fn exchange(s: &mut Statement) -> Decoded {
    if !s.take("sync") {
        return Err("only the `.sync` form exists on this architecture".to_owned());
    }
    let (result, second) = s.register_pair(0)?;
    let (exchange, members_at) = match s.name {
        "shfl" => {
            use Shuffle::*;
            let mode = s.pick(&[("up", Up), ("down", Down), ("bfly", Butterfly), ("idx", Index)]);
            let (value, lane, clamp) = (s.source(1)?, s.source(2)?, s.source(3)?);
            let mode = mode.ok_or("it needs a mode")?;
            (Exchange::Shuffle { mode, result, in_range: second, value, lane, clamp }, 4)
        }
        "vote" => {
            let tally = s.pick(&[("all", ALL), ("any", ANY), ("uni", UNIFORM), ("ballot", TRUES)]);
            (Exchange::Vote { tally: tally.ok_or("it needs a mode")?, result, predicate: s.source(1)? }, 2)
        }
        "redux" => {
            let (reduction, ty) = (reduction(s).ok_or("it needs an operation")?, s.ty()?);
            let mut combine = combine(reduction, ty, false);
            if ty.float().is_some() {
                let (kept, keeps_nan) =
                    (if s.take("abs") { u64::from(u32::MAX >> 1) } else { u64::MAX }, s.take("NaN"));
                let is_nan = |word: u64| f32::from_bits(word as u32).is_nan();
                combine = Arc::new(move |a, b, _| match keeps_nan && (is_nan(a) || is_nan(b)) {
                    true => CANONICAL_NAN.into(),
                    false => combine(a & kept, b & kept, 0),
                });
            }
            (Exchange::Reduce { result, value: s.source(1)?, combine, is_float: ty.float().is_some() }, 2)
        }
        "match" => {
            let all = s.take_any(&["all", "any"]) == Some("all");
            (Exchange::Match { all, result, agreed: second, value: s.source(1)?, ty: s.ty()? }, 2)
        }
        _ => (Exchange::Elect { leader: result, elected: second }, 1),
    };
    s.ignore(&["b32", "pred"]);
    Ok(Op::Exchange { members: s.source(members_at)?, exchange })
}

pub(super) fn barrier(s: &mut Statement) -> Decoded {
    let aligned = s.take("aligned") || s.name == "bar";
    if s.name == "setmaxnreg" {
        s.ignore(&["inc", "dec", "sync", "u32"]);
        return match s.constant(0)? {
            count @ 24..=256 if count.is_multiple_of(8) => {
                Ok(Op::Barrier { barrier: Barrier::Registers(count as u32), aligned: true })
            }
            count => Err(format!("{count} is not a multiple of 8 from 24 to 256")),
        };
    }
    if s.take("warp") && s.take("sync") {
        return Ok(Op::Exchange { members: s.source(0)?, exchange: Exchange::Sync });
    }
    let is_cluster = s.take("cluster");
    s.take_ordering();
    let (mode, first, extra) = match s.take_any(&["arrive", "wait", "sync", "red"]) {
        Some("arrive") if is_cluster => return Ok(Op::Barrier { barrier: Barrier::ClusterArrive, aligned }),
        Some("wait") if is_cluster => return Ok(Op::Barrier { barrier: Barrier::ClusterWait, aligned }),
        Some("arrive") => (BarrierMode::Arrive, 0, 0),
        Some("sync") if !is_cluster => (BarrierMode::Sync, 0, 0),
        Some("red") if !is_cluster => {
            let tally = s.pick(&[("popc", TRUES), ("and", ALL), ("or", ANY)]).ok_or("it needs an operation")?;
            let result = s.register(0)?;
            s.ignore(&["u32", "pred"]);
            (BarrierMode::Reduce { tally, result, predicate: s.source(s.operands.len() - 1)? }, 1, 1)
        }
        _ => return unknown(),
    };
    let threads = if s.operands.len() > first + 1 + extra { Some(s.source(first + 1)?) } else { None };
    Ok(Op::Barrier { barrier: Barrier::Named { id: s.source(first)?, threads, mode }, aligned })
}

pub(super) fn mbarrier(s: &mut Statement) -> Decoded {
    s.take_ordering();
    s.ignore(&["b64", "noComplete"]);
    let space = s.space();
    let action = s.take_with(Some).unwrap_or_default();
    // An arrival may leave out its result.
    let at = usize::from(s.address(0, space).is_err());
    let op = match action {
        "init" => Mbarrier::Init { count: s.source(1)? },
        "inval" => Mbarrier::Invalidate,
        "expect_tx" => Mbarrier::Expect { bytes: s.source(1)? },
        "complete_tx" => Mbarrier::Complete { bytes: s.source(1)? },
        "arrive" | "arrive_drop" => {
            let (none, one) = (Source::Constant(0), Source::Constant(1));
            let (count, expected_bytes) = match s.operands.len() > at + 1 {
                _ if s.take("expect_tx") => (one, s.source(at + 1)?),
                true => (s.source(at + 1)?, none),
                false => (one, none),
            };
            let state = if at == 1 { s.register(0)? } else { SINK };
            Mbarrier::Arrive { state, count, expected_bytes, drops: action == "arrive_drop" }
        }
        "test_wait" | "try_wait" => {
            s.ignore(&["parity"]);
            Mbarrier::Wait { result: s.register(0)?, phase: s.source(2)?, suspends: action == "try_wait" }
        }
        "pending_count" => {
            return s
                .compute(1, Type::U32, |[bits, ..]| State::from_bits(bits).map_or(0, |state| state.pending.into()));
        }
        _ => return unknown(),
    };
    Ok(Op::Mbarrier { address: s.address(at, space)?, op })
}
