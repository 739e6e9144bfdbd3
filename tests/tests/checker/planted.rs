//! One barrier, fence, wait, count or phase of a real kernel is changed, and the checker must name it.

use tilewright::FindingKind::{self, *};
use tilewright::{Device, SourceLocation};

use self::Change::*;
use crate::product::{CLUSTERED, PING_PONG, PLAIN, PROMOTED, finding_of, options, run};

/// The files that a variant's lines are in.
const SOURCES: [(&str, &str); 3] = [
    ("engine/mainloop.rs", include_str!("../../../kernel-dsl/src/engine/mainloop.rs")),
    ("engine/dense.rs", include_str!("../../../kernel-dsl/src/engine/dense.rs")),
    ("epilogue/standard.rs", include_str!("../../../kernel-dsl/src/epilogue/standard.rs")),
];

// Parts of those lines.
const PIPELINE: &str = "block.pipeline_with(";
const ROLES: &str = "block.specialize_with(";
const FILL: &str = "fill.next(";
const LEAVE: &str = "fill.wait_until_released(";
const LOAD: &str = "slot.load(";
const DRAIN: &str = "for stage in ";
pub const MULTIPLY: &str = "sums.mma(";
const FINISH: &str = "task.finish(";
const STORE: &str = "tile.store";
const ANYWHERE: &str = "";

fn source(file: &str, line: u32) -> &'static str {
    let text = SOURCES.iter().find(|(name, _)| file.ends_with(name)).map(|(_, text)| text);
    text.and_then(|text| text.lines().nth(line as usize - 1)).unwrap_or_default()
}

#[derive(Clone, Copy, Debug)]
pub enum Change {
    Remove,
    /// Puts this in place of the text that was looked for.
    Replace(&'static str),
    /// Applies an operation, such as `add.u32 x, x, 1`, to the last operand.
    Operand(&'static str),
    /// The same, in every second instruction from this one.
    AlternateOperand(usize, &'static str),
}

/// Changes each instruction that has `text` and comes from a source line that has `place`.
pub fn plant(ptx: &str, place: &str, text: &str, change: Change) -> String {
    let files: Vec<_> =
        ptx.lines().filter(|line| line.starts_with(".file")).filter_map(|line| line.split('"').nth(1)).collect();
    let (mut edited, mut current, mut count) = (String::new(), "", 0);
    for line in ptx.lines() {
        if let [".loc", file, number, ..] = line.split_whitespace().collect::<Vec<_>>()[..] {
            current = source(files[file.parse::<usize>().unwrap() - 1], number.parse().unwrap());
        }
        let Some(start) = line.find(text).filter(|_| current.contains(place)) else {
            edited += &format!("{line}\n");
            continue;
        };
        let end = start + line[start..].find(';').unwrap();
        let with_operand = |operation| {
            let comma = line[..end].rfind(',').unwrap();
            let (head, operand, tail) = (&line[..comma], &line[comma + 1..end], &line[end..]);
            format!("{{ .reg .b32 x; mov.b32 x, {operand}; {operation}; {head}, x{tail} }}")
        };
        edited += &match change {
            Remove if line.contains("AGAIN") => String::new(),
            Remove => format!("{}pmevent 0{}", &line[..start], &line[end..]),
            Replace(other) => line.replace(text, other),
            Operand(operation) => with_operand(operation),
            AlternateOperand(first, operation) if count % 2 == first => with_operand(operation),
            AlternateOperand(..) => line.to_owned(),
        };
        edited.push('\n');
        count += 1;
    }
    assert_ne!(count, 0, "no `{text}` comes from `{place}`");
    edited
}

/// Under each seed, the finding must be of one of `kinds`, and its first line must have `culprit`.
#[track_caller]
fn assert_found(
    variant: &str,
    (place, text, change): (&'static str, &'static str, Change),
    kinds: &[(FindingKind, &str)],
) {
    for seed in 0..3 {
        let device = Device::simulator_editing(options(variant, seed), move |ptx| plant(ptx, place, text, change));
        let finding = finding_of(run(&device, variant)).unwrap_or_else(|| panic!("seed {seed} finds nothing"));
        let line = finding.location().map_or("", |SourceLocation { file, line, .. }| source(file, *line));
        assert!(kinds.iter().any(|&(kind, culprit)| finding.kind() == kind && line.contains(culprit)), "{finding}");
    }
}

/// `name: variant, (source line, PTX text, change) => kind at source line;`
macro_rules! faults {
    ($($name:ident: $variant:expr, $fault:expr => $($kind:ident at $culprit:ident)or+;)*) => {$(
        #[test]
        fn $name() {
            assert_found($variant, $fault, &[$(($kind, $culprit)),+]);
        }
    )*};
}

const WAIT: &str = "mbarrier.try_wait";
const INIT: &str = "mbarrier.init";
const EXPECT: &str = "mbarrier.arrive.expect_tx";
const FLIP: Change = Operand("xor.b32 x, x, 1");

faults! {
    no_wait_for_a_full_stage: PLAIN, (DRAIN, WAIT, Remove) => ReadBeforeCopy at MULTIPLY;
    no_wait_for_the_previous_kernel: PLAIN, (ANYWHERE, "griddepcontrol.wait", Remove) => Race at LOAD;
    no_wait_for_an_empty_stage: PLAIN, (FILL, WAIT, Remove) => Phase at LOAD or OperandOverwritten at LOAD;
    consumer_starts_on_the_wrong_parity: PLAIN, (DRAIN, WAIT, FLIP) => Phase at DRAIN;
    consumer_never_flips_its_parity: PLAIN, (DRAIN, WAIT, Operand("mov.b32 x, 0")) => Phase at DRAIN;
    producer_starts_on_the_wrong_parity: PLAIN, (FILL, WAIT, FLIP) => Deadlock at FILL;
    producer_never_flips_its_parity: PLAIN, (FILL, WAIT, Operand("mov.b32 x, 1")) => Phase at FILL or Phase at LOAD;
    too_many_bytes_announced: PLAIN, (LOAD, EXPECT, Operand("add.u32 x, x, 16")) => ByteCount at LOAD;
    too_few_bytes_announced: PLAIN, (LOAD, EXPECT, Operand("sub.u32 x, x, 16")) => ByteCount at LOAD;
    only_one_operand_announced: PLAIN, (LOAD, EXPECT, Operand("mov.b32 x, 8192")) => ByteCount at LOAD;
    peers_multicast_not_announced: CLUSTERED, (LOAD, EXPECT, Operand("sub.u32 x, x, 12288")) => ByteCount at LOAD;
    full_barrier_counts_too_many: PLAIN, (PIPELINE, INIT, AlternateOperand(0, "add.u32 x, x, 1")) => ArrivalCount at PIPELINE;
    empty_barrier_counts_too_many: PLAIN, (PIPELINE, INIT, AlternateOperand(1, "add.u32 x, x, 1")) => ArrivalCount at PIPELINE;
    empty_barrier_counts_too_few: PLAIN, (PIPELINE, INIT, AlternateOperand(1, "sub.u32 x, x, 1")) => ArrivalCount at MULTIPLY;
    empty_barrier_forgets_the_peer: CLUSTERED, (PIPELINE, INIT, AlternateOperand(1, "shr.u32 x, x, 1")) => ArrivalCount at MULTIPLY or OperandOverwritten at LOAD;
    stage_never_handed_back: PLAIN, (MULTIPLY, "mbarrier.arrive", Remove) => Deadlock at FILL;
    stage_handed_back_before_its_wait: PLAIN, (MULTIPLY, "wait_group.sync.aligned 1", Replace("wait_group.sync.aligned 2")) => OperandOverwritten at LOAD;
    no_wgmma_wait_in_the_loop: CLUSTERED, (MULTIPLY, "wgmma.wait_group", Remove) => OperandOverwritten at LOAD;
    no_wgmma_commit: PLAIN, (MULTIPLY, "wgmma.commit_group", Remove) => OperandOverwritten at LOAD;
    no_wgmma_wait_after_the_loop: PLAIN, (FINISH, "wgmma.wait_group", Remove) => RegisterInFlight at ANYWHERE or OperandOverwritten at LOAD;
    promotion_before_the_wait: PROMOTED, (MULTIPLY, "wgmma.wait_group", Remove) => RegisterInFlight at MULTIPLY;
    no_wgmma_fence: PLAIN, (MULTIPLY, "wgmma.fence", Remove) => MissingWgmmaFence at MULTIPLY;
    no_proxy_fence: PLAIN, (STORE, "fence.proxy.async", Remove) => MissingProxyFence at STORE;
    proxy_fence_for_the_wrong_space: PLAIN, (STORE, "proxy.async.shared::cta", Replace("proxy.async.global")) => MissingProxyFence at STORE;
    no_wait_for_the_tma_store: PLAIN, (STORE, "cp.async.bulk.wait_group", Remove) => SourceOverwritten at STORE;
    no_commit_of_the_tma_store: PLAIN, (STORE, "cp.async.bulk.commit_group", Remove) => SourceOverwritten at STORE;
    tma_store_left_pending: PLAIN, (STORE, "wait_group.read 0", Replace("wait_group.read 1")) => SourceOverwritten at STORE;
    no_barrier_after_initialising: PLAIN, (ROLES, "bar.sync", Remove) => Race at DRAIN or Uninitialised at DRAIN;
    no_wait_for_the_peer_before_leaving: CLUSTERED, (LEAVE, WAIT, Remove) => EarlyExit at MULTIPLY or EarlyExit at FINISH;
    no_fence_after_initialising: CLUSTERED, (ROLES, "fence.mbarrier_init", Remove) => Race at DRAIN or Race at LOAD or Race at FILL;
    barrier_for_part_of_a_warp: PLAIN, (ROLES, "bar.sync", Replace("{ .reg .pred p; .reg .b32 x; mov.b32 x, %laneid; setp.lt.u32 p, x, 8; @p bar.sync 0; } pmevent")) => Divergence at ROLES;
    arrival_without_release: PLAIN, (FINISH, "atom.acq_rel", Replace("atom.acquire")) => Race at FINISH;
    arrival_within_the_block: PLAIN, (FINISH, "acq_rel.gpu", Replace("acq_rel.cta")) => Race at FINISH;
    no_warp_sync_around_the_arrival: PING_PONG, (FINISH, "bar.warp.sync", Remove) => Race at FINISH;
    turn_barrier_counts_too_many: PING_PONG, (ROLES, INIT, Operand("add.u32 x, x, 1")) => ArrivalCount at ROLES;
}

#[test]
fn unaltered_kernels_are_clean_under_twenty_seeds() {
    for variant in [PLAIN, PING_PONG, CLUSTERED, PROMOTED] {
        for seed in 0..20 {
            run(&Device::simulator_with(options(variant, seed)), variant).unwrap();
        }
    }
}
