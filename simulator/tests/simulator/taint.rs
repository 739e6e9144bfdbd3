//! A racy or uninitialised value is a finding only if it comes to matter.

use tilewright_sim::Config;
use tilewright_sim::FindingKind::*;

use crate::hazards::Correct;
use crate::kernel::{each, schedules};

/// Leaves `%r1` unwritten in lanes 16 to 31 of one warp, and `%p3` true in the others.
const HALF_WRITTEN: &str = "setp.lt.u32 %p3, tid, 16; @%p3 st.shared.u32 [%r9], tid;\n ld.shared.u32 %r1, [%r9];\n";

#[track_caller]
fn half_written(body: &str) -> Correct {
    Correct::new([1, 32, 1], &format!("{HALF_WRITTEN}{body}"))
}

#[track_caller]
fn matters_only_with(body: &str, from: &str, to: &str) {
    half_written(body).breaks(from, to, Uninitialised, "ld.shared.u32 %r1");
}

#[test]
fn arithmetic_and_selections_carry_a_value_until_it_is_stored() {
    matters_only_with("mul.lo.u32 %r2, %r1, 3; selp.b32 %r0, %r2, 0, %p3;", "%r2, 0, %p3", "0, %r2, %p3");
    matters_only_with("add.u32 %r0, %r1, 1; @!%p3 mov.u32 %r0, 0;", "@!%p3", "@%p3");
    matters_only_with(
        "setp.eq.u32 %p4, %r1, 5; and.pred %p4, %p4, %p3; selp.b32 %r0, 1, 2, %p4;",
        "and.pred",
        "xor.pred",
    );
    matters_only_with("setp.eq.u32 %p4, %r1, 5; @%p4 mov.u32 %r2, 1; mov.u32 %r0, 1;", "%r0, 1;", "%r0, %r2;");
}

#[test]
fn only_the_tainted_bits_of_a_register_matter() {
    matters_only_with("shl.b32 %r2, %r1, 8; or.b32 %r2, %r2, tid; and.b32 %r0, %r2, 0xFF;", "0xFF;", "0x1FF;");
    matters_only_with("prmt.b32 %r0, %r1, tid, 0x7654;", "0x7654", "0x7354");
    let packed =
        "cvt.rn.f16x2.f32 %r2, %r1, tid; add.f16x2 %r2, %r2, %r2; mov.b32 {%h0, %h1}, %r2; cvt.f32.f16 %r0, %h0;";
    matters_only_with(packed, "%r0, %h0", "%r0, %h1");
}

#[test]
fn shuffles_and_votes_carry_a_value_between_lanes() {
    let step = |lanes| format!("shfl.sync.down.b32 %r2, %r1, {lanes}, 31, -1; add.u32 %r1, %r1, %r2;");
    let sum = format!("{} @%p0 mov.u32 %r0, %r1;", [8, 4, 2, 1].map(step).concat());
    matters_only_with(&sum, "%r1, 8, 31", "%r1, 16, 31");
    let ballot = "setp.eq.u32 %p4, %r1, 5; vote.sync.ballot.b32 %r2, %p4, -1; and.b32 %r0, %r2, 0xFFFF;";
    matters_only_with(ballot, "0xFFFF;", "0x1FFFF;");
    matters_only_with(
        "@%p3 redux.sync.add.u32 %r0, %r1, 0xFFFF;",
        "@%p3 redux.sync.add.u32 %r0, %r1, 0xFFFF",
        "redux.sync.add.u32 %r0, %r1, -1",
    );
}

#[test]
fn shared_and_local_memory_and_calls_carry_a_value() {
    let through_shared = "add.u32 %r2, %r1, 1; st.shared.u32 [%r9+512], %r2; @!%p3 st.shared.u32 [%r9+512], 0; ld.shared.u32 %r0, [%r9+512];";
    matters_only_with(through_shared, "@!%p3 st", "@%p3 st");
    let through_local =
        "{ .local .align 8 .b8 frame[8]; st.local.v2.u32 [frame], {%r1, tid}; ld.local.u32 %r0, [frame+4]; }";
    matters_only_with(through_local, "[frame+4]", "[frame]");
    matters_only_with(
        "@%p3 red.shared.add.u32 [%r9], %r1; @%p3 red.global.add.u32 [out+4096], %r1;",
        "@%p3 red.global",
        "red.global",
    );

    let prelude = ".func (.param .b32 y) second(.param .b32 a, .param .b32 b) { .reg .b32 x; ld.param.b32 x, [b]; st.param.b32 [y], x; }";
    let call = half_written("");
    for (arguments, matters) in [("a, b", false), ("b, a", true)] {
        let text = format!(
            "ld.shared.u32 %r1, [%r9]; {{ .param .b32 a, b, y; st.param.b32 [a], %r1; st.param.b32 [b], tid;
            call (y), second, ({arguments}); ld.param.b32 %r0, [y]; }}"
        );
        let outcome = call.edited(Config::default(), "ld.shared.u32 %r1, [%r9];", &text).prelude(prelude).run();
        assert_eq!(outcome.err().map(|finding| finding.kind()), matters.then_some(Uninitialised));
    }
}

#[test]
fn a_bulk_store_uses_the_bytes_that_it_copies() {
    let body = "st.shared.u32 [%r9+512], %r1; fence.proxy.async; bar.sync 0;
        @%p0 cp.async.bulk.global.shared::cta.bulk_group [out+4096], [smem+512], 64;";
    matters_only_with(body, "512], 64;", "512], 80;");
}

#[test]
fn an_address_always_matters() {
    matters_only_with("and.b32 %r2, %r1, 4; add.u32 %r2, %r2, smem; @%p3 ld.shared.u32 %r3, [%r2];", "@%p3 ld", "ld");
}

#[test]
fn a_branch_matters_unless_it_only_selects_what_is_dropped() {
    let body = "setp.gt.s32 %p4, %r1, 3; mov.u32 %r2, 0; @!%p4 bra JOIN; add.u32 %r2, tid, 1; JOIN: selp.b32 %r0, %r2, 0, %p3;";
    matters_only_with(body, "selp.b32 %r0, %r2, 0, %p3", "mov.u32 %r0, %r2");
    // No lane with a tainted predicate takes the arm with the store.
    matters_only_with(body, "add.u32 %r2, tid, 1;", "st.shared.u32 [%r9+512], 1;");
    matters_only_with(body, "@!%p4 bra JOIN;", "AGAIN: setp.eq.s32 %p4, %r1, 99; @%p4 bra AGAIN;");
}

#[test]
fn the_unused_rows_of_an_mma_may_hold_anything() {
    let body = "mad.lo.u32 %r8, tid, 16, smem; setp.lt.u32 %p3, tid, 8; @%p3 st.shared.v4.b32 [%r8], {0, 0, 0, 0}; bar.warp.sync -1;
        ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r1, %r2}, [%r8];
        mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%r3, %r4, %r5, %r6}, {%r1, %r2}, {%r1}, {0, 0, 0, 0};
        mov.b32 %r0, %r4;";
    Correct::new([1, 32, 1], body)
        .breaks("%r0, %r4", "%r0, %r5", Uninitialised, "ldmatrix")
        .breaks("{%r1}, {0", "{%r2}, {0", Uninitialised, "ldmatrix")
        .breaks("tid, 8;", "tid, 7;", Uninitialised, "ldmatrix");
}

/// Both warps load each word of a block of 32, and only one of them stores it, as Triton's spare threads do.
fn in_place(storing_warp: u32) -> Correct {
    let body = format!(
        "and.b32 %r8, tid, 31; mad.wide.u32 %d0, %r8, 4, out; shr.u32 %r7, tid, 5; setp.eq.u32 %p3, %r7, {storing_warp};
        ld.global.u32 %r1, [%d0+4096];
        add.u32 %r1, %r1, %r8;
        @%p3 st.global.u32 [%d0+4096], %r1;
        selp.b32 %r0, %r1, 0, %p3;"
    );
    Correct::new([1, 64, 1], &body)
}

#[test]
fn a_racy_load_matters_only_if_its_value_does_whichever_access_comes_first() {
    for storing_warp in 0..2 {
        in_place(storing_warp).breaks("selp.b32 %r0, %r1, 0, %p3", "mov.u32 %r0, %r1", Race, "ld.global");
        let used_then_dropped = "mov.u32 %r0, %r1; ld.global.u32 %r2, [%d0+4096];";
        in_place(storing_warp).breaks("selp.b32 %r0, %r1, 0, %p3;", used_then_dropped, Race, "@%p3 st.global");
    }
}

#[test]
fn a_replayed_launch_takes_effect_once() {
    for config in schedules() {
        let mut kernel = in_place(1).edited(config, "selp", "red.global.add.u32 [out+8192], 1; selp");
        let summary = kernel.run().unwrap();
        assert_eq!(kernel.read_words(kernel.out + 4096, 32), each(32, |lane| lane));
        assert_eq!(kernel.read_words(kernel.out + 8192, 1), [64]);
        assert_eq!(summary.global.read_bytes, 2 * 64 * 4);
    }
}

#[test]
fn a_compare_and_swap_checks_the_plain_load_that_starts_its_loop() {
    let body = "ld.global.u32 %r1, [out+4096];
        L: mov.b32 %r2, %r1; add.u32 %r3, %r2, 1;
        atom.global.cas.b32 %r1, [out+4096], %r2, %r3;
        setp.ne.u32 %p3, %r1, %r2; @%p3 bra L; mov.u32 %r0, 0;";
    Correct::new([2, 8, 1], body)
        .breaks("cas.b32 %r1, [out+4096], %r2,", "exch.b32 %r4, [out+4096],", Race, "ld.global")
        .breaks("ld.global", "@%p0 st.global.u32 [out+4096], cta;\n ld.global", Race, "st.global");
}
