//! Reads an instruction's [`Facts`] from its text.

use super::{Operand, Statement};
use crate::program::{Dataflow, Facts, Fence, SINK, Scope, Source};
use crate::summary::Inexactness;

fn rows(operand: &Operand, found: &mut Vec<u32>) {
    match operand {
        Operand::Value(Source::Register(register) | Source::Negated(register)) | Operand::Part(register, _)
            if *register != SINK =>
        {
            found.push(register.row);
        }
        Operand::List(items) => items.iter().for_each(|item| rows(item, found)),
        Operand::Pair(items) => items.iter().for_each(|item| rows(item, found)),
        Operand::Address { base, coordinates, .. } => {
            rows(&Operand::Value(*base), found);
            coordinates.iter().for_each(|item| rows(item, found));
        }
        _ => {}
    }
}

fn has_any(s: &Statement, modifiers: &[&str]) -> bool {
    modifiers.iter().any(|modifier| s.has(modifier))
}

fn scope(s: &Statement) -> Scope {
    match () {
        () if s.has("cta") => Scope::Block,
        () if s.has("cluster") => Scope::Cluster,
        () => Scope::Device,
    }
}

fn fence(s: &Statement) -> Option<Fence> {
    if !matches!(s.name, "fence" | "membar") && !s.has("cp_fenceproxy") {
        return None;
    }
    let (acquires, releases) = (s.has("acquire"), s.has("release"));
    let is_full = !s.has("proxy") && !acquires && !releases;
    let is_async = has_any(s, &["async", "async::generic"]);
    let proxies = [
        is_async && !s.has("global"),
        is_async && !has_any(s, &["shared::cta", "shared::cluster"]),
        s.has("tensormap::generic") && acquires,
    ];
    Some(Fence { scope: scope(s), acquires: acquires || is_full, releases: releases || is_full, proxies })
}

fn dataflow(s: &Statement, opcode: &str) -> Dataflow {
    let packed_types = opcode.split('.').filter(|modifier| modifier.ends_with("x2")).count();
    let data_operands = match s.name {
        "cvt" if packed_types == 1 && s.operands.len() == 3 => return Dataflow::Packs,
        "setp" | "set" => return Dataflow::Whole,
        "cvt" if opcode.contains("e2m1") => return Dataflow::Whole,
        _ if packed_types > 0 => return Dataflow::Halves,
        "cvt" if !s.is_float() && !s.has("sat") => 1,
        "shl" | "shr" | "bfe" | "brev" | "not" => 1,
        "and" | "or" | "xor" | "shf" | "prmt" | "bfi" | "slct" => 2,
        "lop3" if !has_any(s, &["and", "or"]) => 3,
        "mov" | "selp" => 4,
        _ => return Dataflow::Whole,
    };
    Dataflow::Bitwise { data_operands }
}

fn inexactness(s: &Statement) -> Option<Inexactness> {
    match s.name {
        _ if has_any(s, &["approx", "full"]) => Some(Inexactness::Approximation),
        "add" | "sub" | "mul" if s.is_float() && !has_any(s, &["rn", "rz", "rm", "rp"]) => Some(Inexactness::Fusable),
        // A tensor's type is in its map, and is looked at when the copy runs.
        "atom" | "red" | "cp" if s.has("add") && (s.is_float() || s.has("tensor")) => Some(Inexactness::UnorderedSum),
        _ => None,
    }
}

pub(crate) fn facts(s: &Statement, opcode: &str) -> Facts {
    let has_result = match s.name {
        "bar" | "barrier" => s.has("red"),
        "brx" | "call" | "nanosleep" => false,
        "tcgen05" => s.has("ld"),
        _ => !matches!(s.operands.first(), Some(Operand::Address { .. })),
    };
    let (mut reads, mut writes) = (Vec::new(), Vec::new());
    for (index, operand) in s.operands.iter().enumerate() {
        rows(operand, if index == 0 && has_result { &mut writes } else { &mut reads });
    }
    let is_atomic = matches!(s.name, "atom" | "red");
    let is_strong = matches!(s.name, "ld" | "st") && has_any(s, &["volatile", "relaxed", "acquire", "release"]);
    Facts {
        reads,
        writes,
        is_move: s.name == "mov",
        dataflow: dataflow(s, opcode),
        scope: (is_atomic || is_strong).then(|| scope(s)),
        acquires: has_any(s, &["acquire", "acq_rel"]),
        releases: has_any(s, &["release", "acq_rel"]),
        is_relaxed: s.has("relaxed"),
        accumulates: is_atomic && !s.has("exch"),
        compares: is_atomic && s.has("cas"),
        awaits_reads: s.has("read"),
        fence: fence(s),
        is_mul: s.name == "mul",
        inexact: inexactness(s).map(|why| (why, opcode.into())),
    }
}
