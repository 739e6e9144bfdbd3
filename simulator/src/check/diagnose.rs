//! Turns a conflict between two accesses into a finding: its kind, its message and the fix.

use super::race::Conflict;
use super::record::{Actor, Record};
use crate::finding::{Finding, FindingKind, Site};
use crate::program::Proxy;

/// What an access does, as a label for its line.
pub(crate) fn label(record: &Record) -> &'static str {
    match (record.actor, record.writes) {
        (Actor::Thread, false) => "reads it",
        (Actor::Thread, true) => "writes it",
        (Actor::Wgmma, _) => "this wgmma reads it until it is waited for",
        (Actor::Tcgen05, _) => "this instruction reads it until its commit is waited for",
        (_, false) => "this copy reads it until it is waited for",
        (_, true) => "this copy writes it until it is waited for",
    }
}

fn wait_for(copy: &Record) -> &'static str {
    match (copy.actor, copy.writes) {
        (Actor::MbarrierCopy, _) => "wait for the phase of the copy's mbarrier first",
        (Actor::CpAsync, _) => {
            "commit the copy and wait for its group with `cp.async.wait_group`; other threads then need a barrier"
        }
        (_, false) => {
            "in the thread that issued the copy, commit it and wait with `cp.async.bulk.wait_group.read`; other \
             threads then need a barrier"
        }
        (_, true) => "commit the copy and wait with `cp.async.bulk.wait_group`, without `.read`",
    }
}

fn is_copy(record: &Record) -> bool {
    !matches!(record.actor, Actor::Thread | Actor::Wgmma | Actor::Tcgen05)
}

/// `sites` holds the site of `ours`, and then the site of the earlier access.
#[cold]
pub(crate) fn explain(ours: &Record, conflict: &Conflict, is_shared: bool, mut sites: [Site; 2]) -> Box<Finding> {
    let Conflict { ref earlier, base, bytes, unfenced, was_written } = *conflict;
    let address = base + u64::from(bytes.trailing_zeros());
    let place = format!("{} address {address:#x}", if is_shared { "shared" } else { "global" });
    let early_read = |copy| {
        let message = format!("{place} is read before its copy is known to have landed");
        (FindingKind::ReadBeforeCopy, message, wait_for(copy))
    };
    let (kind, message, help) = match unfenced {
        Some(proxy) => {
            let help = match proxy {
                Proxy::AsyncShared => "put `fence.proxy.async` in the writing threads, ahead of the barrier",
                Proxy::AsyncGlobal => "put `fence.proxy.async` or `fence.proxy.async.global` between the two",
                Proxy::TensorMap => "put `fence.proxy.tensormap::generic.acquire` in the thread that uses the map",
            };
            let message = format!("{place} is written through the generic proxy, and read through another");
            (FindingKind::MissingProxyFence, message, help)
        }
        None if !ours.writes && is_copy(earlier) => early_read(earlier),
        // The reader ran so far ahead that the copy had not even been issued.
        None if is_copy(ours) && is_shared && !was_written => {
            sites.reverse();
            early_read(ours)
        }
        None if earlier.actor == Actor::Wgmma => (
            FindingKind::OperandOverwritten,
            format!("{place} is written while a wgmma may still read it"),
            "release the stage only after a `wgmma.wait_group` that covers the wgmma, and refill it only after that",
        ),
        None if earlier.actor == Actor::Tcgen05 => (
            FindingKind::OperandOverwritten,
            format!("{place} is written while a `tcgen05` instruction may still read it"),
            "release the stage with a `tcgen05.commit` after that instruction, and refill it only after the commit's mbarrier",
        ),
        None if is_copy(earlier) && !earlier.writes => (
            FindingKind::SourceOverwritten,
            format!("{place} is written while a copy may still read it"),
            wait_for(earlier),
        ),
        None => {
            let [first, second] = [earlier, ours].map(|record| if record.writes { "write" } else { "read" });
            let is_one_block = sites[0].block == sites[1].block;
            let help = match () {
                () if is_copy(earlier) => wait_for(earlier),
                () if ours.scope.and(earlier.scope).is_some() => "give both a scope that includes the other thread",
                () if ours.writes && sites[0].ptx_line == sites[1].ptx_line => {
                    "two threads make this write to one address: check the index, or order them with a barrier"
                }
                () if is_one_block && sites[0].warp == sites[1].warp => {
                    "put a barrier between the two: `bar.warp.sync` if only one warp's lanes share the data"
                }
                () if is_one_block => "put a barrier between the two that both warps take part in",
                () if is_shared => "put a cluster barrier between the two, with a releasing arrival or after a fence",
                () => "release a flag after the first and acquire it before the second, both at `.gpu` scope",
            };
            (FindingKind::Race, format!("nothing orders a {first} and a {second} of {place}"), help)
        }
    };
    let [site, other] = sites;
    Finding::new(kind, message).at(site).beside(other).help(help)
}
