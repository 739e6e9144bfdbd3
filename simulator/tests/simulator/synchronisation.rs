//! Exchanges, barriers and spin-waits, under several schedules.

use crate::kernel::{Kernel, assert_always_gives, each, schedules, wait};

#[test]
fn lanes_exchange_values() {
    let check =
        |code: &str, wanted: &dyn Fn(u32) -> u32| assert_eq!(Kernel::new(code).words(32), each(32, wanted), "{code}");
    check("shfl.sync.bfly.b32 %r0, tid, 5, 31, -1;", &|lane| lane ^ 5);
    check("shfl.sync.idx.b32 %r0, tid, 9, 0x181F, -1;", &|lane| lane / 8 * 8 + 1);
    check("shfl.sync.up.b32 %r0, tid, 2, 0x1800, -1;", &|lane| if lane % 8 < 2 { lane } else { lane - 2 });
    check("shfl.sync.down.b32 %r1|%p0, tid, 3, 31, -1; selp.b32 %r0, %r1, 0, %p0;", &|lane| {
        (lane + 3) * u32::from(lane < 29)
    });
    check("setp.lt.u32 %p0, tid, 3; vote.sync.ballot.b32 %r0, !%p0, -1;", &|_| !7);
    check("sub.s32 %r1, tid, 4; redux.sync.min.s32 %r0, %r1, -1;", &|_| -4i32 as u32);
    check("shr.u32 %r1, tid, 2; match.any.sync.b32 %r0, %r1, -1;", &|lane| 15 << (lane / 4 * 4));
    check("elect.sync _|%p0, -1; selp.b32 %r0, 1, 0, %p0;", &|lane| (lane == 0).into());
    let halves = "setp.lt.u32 %p0, tid, 16; selp.b32 %r1, 0xFFFF, 0xFFFF0000, %p0; redux.sync.add.u32 %r0, tid, %r1;";
    check(halves, &|lane| if lane < 16 { 120 } else { 376 });
}

#[test]
fn a_shuffle_waits_for_lanes_that_took_a_detour() {
    let mut kernel = Kernel::new(
        "mov.u32 %r1, 1; setp.eq.u32 %p0, tid, 7; @%p0 bra COLD;
        BACK: shfl.sync.idx.b32 %r0, %r1, 7, 31, -1; bra END;
        COLD: mov.u32 %r1, 42; bra BACK; END:",
    );
    assert_eq!(kernel.words(32), [42; 32]);
}

#[test]
fn lanes_meet_at_different_warp_barriers() {
    let mut kernel = Kernel::new(
        "setp.eq.u32 %p0, tid, 31; @%p0 bra WRITER;
        bar.warp.sync -1; bra READ;
        WRITER: st.shared.u32 [smem], 9; bar.warp.sync -1;
        READ: ld.shared.u32 %r0, [smem];",
    );
    assert_eq!(kernel.words(32), [9; 32]);
}

#[test]
fn a_block_barrier_orders_warps_and_ignores_those_that_exited() {
    let body = "setp.ge.u32 %p0, tid, 80; @%p0 exit;
        mad.lo.u32 %r1, tid, 4, smem; st.shared.u32 [%r1], tid;
        setp.lt.u32 %p0, tid, 50; bar.red.popc.u32 %r2, 0, %p0;
        mad.lo.s32 %r1, tid, -4, smem; ld.shared.u32 %r0, [%r1+316]; add.u32 %r0, %r0, %r2;";
    assert_always_gives(body, 128, &each(80, |thread| 129 - thread));
}

#[test]
fn a_named_barrier_joins_a_producer_to_a_consumer() {
    let body = "setp.lt.u32 %p0, tid, 32; @%p0 bra CONSUME; setp.lt.u32 %p0, tid, 64; @%p0 bra END;
        st.shared.u32 [smem], 5; bar.arrive 3, 64; bra END;
        CONSUME: barrier.sync 3, 64; ld.shared.u32 %r0, [smem];
        END: bar.sync 0;";
    assert_always_gives(body, 96, &[5; 32]);
}

#[test]
fn a_spin_lock_makes_progress_within_and_between_warps_and_blocks() {
    let body = "TRY: atom.acquire.gpu.global.cas.b32 %r1, [out+8000], 0, 1; setp.ne.u32 %p0, %r1, 0; @%p0 bra TRY;
        ld.global.u32 %r2, [out+8004]; add.u32 %r2, %r2, 1; st.global.u32 [out+8004], %r2;
        st.release.gpu.global.u32 [out+8000], 0;";
    for config in schedules() {
        assert_eq!(Kernel::on(config, body).shape(3, 64).words(2002)[2001], 192);
    }
}

#[test]
fn a_spin_wait_outlasts_a_long_computation() {
    let kernel = Kernel::new(
        "setp.eq.u32 %p0, cta, 1; @%p0 bra WORK;
        SPIN: ld.acquire.gpu.global.u32 %r0, [out+8000]; setp.eq.u32 %p0, %r0, 0; @%p0 bra SPIN; bra END;
        WORK: add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 200000; @%p0 bra WORK; st.volatile.global.u32 [out+8000], %r0;
        END:",
    );
    assert_eq!(kernel.shape(2, 32).words(1), [200_000]);
}

#[test]
fn blocks_of_a_cluster_write_and_signal_each_other() {
    let body = format!(
        "setp.eq.u32 %p0, tid, 0; @%p0 mbarrier.init.shared::cta.b64 [smem], 64;
        barrier.cluster.arrive; barrier.cluster.wait;
        mov.u32 %r1, %cluster_ctarank; xor.b32 %r1, %r1, 1; mapa.shared::cluster.u32 %r2, smem, %r1;
        mad.lo.u32 %r3, tid, 4, %r2; st.shared::cluster.u32 [%r3+8], cta;
        mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%r2];
        {} ld.shared.u32 %r0, [smem+260];",
        wait("smem", "0")
    );
    for config in schedules() {
        let words = Kernel::on(config.sm_count(1), &body).shape(16, 64).cluster(2).words(1024);
        assert_eq!(words, each(1024, |thread| (thread / 64) ^ 1));
    }
}

#[test]
fn an_mbarrier_counts_arrivals_bytes_and_drops() {
    let kernel = Kernel::new(
        "mbarrier.init.shared.b64 [smem], 3;
        mbarrier.arrive.noComplete.shared.b64 %d0, [smem], 1; mbarrier.pending_count.b64 %r1, %d0;
        mbarrier.arrive_drop.shared.b64 _, [smem]; mbarrier.arrive.expect_tx.shared.b64 %d0, [smem], 16;
        mbarrier.try_wait.shared.b64 %p0, [smem], %d0; selp.b32 %r2, 0x10, 0x20, %p0;
        mbarrier.complete_tx.shared.b64 [smem], 16;
        mbarrier.test_wait.shared.b64 %p0, [smem], %d0; selp.b32 %r3, 0x100, 0x200, %p0;
        mbarrier.arrive.shared.b64 _, [smem], 2;
        mbarrier.test_wait.parity.shared.b64 %p0, [smem], 1; selp.b32 %r4, 0x1000, 0x2000, %p0;
        lop3.b32 %r0, %r1, %r2, %r3, 0xFE; or.b32 %r0, %r0, %r4;",
    );
    assert_eq!(kernel.shape(1, 1).words(1), [0x1123]);
}

#[test]
fn atomics_wrap_and_combine() {
    let mut kernel = Kernel::new(
        "atom.global.inc.u32 %r0, [out+400], 9; red.global.add.f32 [out+404], 0.5;
        red.global.add.noftz.f16x2 [out+408], 0x3C004000; sub.s32 %r1, 5, tid; red.global.min.s32 [out+412], %r1;
        red.global.add.v2.f32 [out+416], {1.0, 2.0};",
    );
    let words = kernel.words(106);
    assert_eq!(words[..32], each(32, |lane| lane % 10));
    assert_eq!(words[101..], [16f32.to_bits(), 0x5000_5400, -26i32 as u32, 32f32.to_bits(), 64f32.to_bits()]);
}
