//! Each rule of the checker, with a kernel that keeps it and the same kernel with one thing changed.

use tilewright_sim::FindingKind::{self, *};
use tilewright_sim::{Config, ElementType, TensorMap};

use crate::kernel::{Kernel, schedules, wait};

/// A correct kernel. `%p0` holds in thread 0, `%p1` in warp 0 and `%p2` in block 0; `%r9` is the thread's own word of
/// shared memory.
pub struct Correct {
    body: String,
    /// Blocks, threads, and blocks in a cluster.
    shape: [u32; 3],
}

impl Correct {
    #[track_caller]
    pub fn new(shape: [u32; 3], body: &str) -> Self {
        let correct = Self { body: body.to_owned(), shape };
        correct.survives("", "");
        correct
    }

    pub fn edited(&self, config: Config, from: &str, to: &str) -> Kernel {
        assert!(self.body.contains(from), "the kernel has no `{from}`");
        let body = format!(
            "setp.eq.u32 %p0, tid, 0; setp.lt.u32 %p1, tid, 32; setp.eq.u32 %p2, cta, 0; mad.lo.u32 %r9, tid, 4, smem;
            {}",
            self.body.replacen(from, to, 1)
        );
        let mut kernel = Kernel::on(config, &body).shape(self.shape[0], self.shape[1]).cluster(self.shape[2]);
        kernel.map = TensorMap::new(ElementType::U32, kernel.out + 8192, &[32], &[], &[32]).encode().unwrap();
        kernel
    }

    #[track_caller]
    pub fn survives(&self, from: &str, to: &str) -> &Self {
        for config in schedules() {
            self.edited(config, from, to).run().unwrap();
        }
        self
    }

    /// Every schedule gives this kind, and one of the finding's two lines has `culprit`.
    #[track_caller]
    pub fn breaks(&self, from: &str, to: &str, kind: FindingKind, culprit: &str) -> &Self {
        for config in schedules() {
            let mut kernel = self.edited(config, from, to);
            let (finding, text) = (kernel.finding(), kernel.text());
            assert_eq!(finding.kind(), kind, "{finding}");
            let mut lines = finding.ptx_line().into_iter().chain(finding.other().map(|other| other.ptx_line));
            assert!(lines.any(|line| text.lines().nth(line as usize - 1).unwrap().contains(culprit)), "{finding}");
        }
        self
    }
}

#[test]
fn warps_need_a_barrier_before_reading_and_before_overwriting() {
    let body = "xor.b32 %r8, %r9, 128;
        st.shared.u32 [%r9], tid;
        bar.sync 0;
        ld.shared.u32 %r0, [%r8];
        bar.sync 1;
        st.shared.u32 [%r9], 99;";
    Correct::new([1, 64, 1], body)
        .breaks("bar.sync 0;", "", Race, "[%r9], tid")
        .breaks("bar.sync 1;", "", Race, "[%r9], 99")
        .breaks("bar.sync 0;", "bar.warp.sync -1;", Race, "ld.shared")
        .breaks("bar.sync 1;", "@%p1 bar.arrive 1, 64; @!%p1 bar.sync 1, 64;", Race, "[%r9], 99");
}

#[test]
fn lanes_need_a_warp_sync_that_includes_both() {
    let body = "xor.b32 %r8, %r9, 64; setp.lt.u32 %p3, tid, 16; selp.b32 %r7, 0xFFFF, 0xFFFF0000, %p3;
        st.shared.u32 [%r9], tid;
        bar.warp.sync -1;
        ld.shared.u32 %r0, [%r8];";
    let by_halves = "@%p3 bar.warp.sync %r7; @!%p3 bar.warp.sync %r7;";
    let correct = Correct::new([1, 32, 1], body);
    correct.breaks("bar.warp.sync -1;", "", Race, "ld.shared");
    correct.breaks("bar.warp.sync -1;", by_halves, Race, "ld.shared");
}

#[test]
fn neighbouring_bytes_and_equal_values_do_not_race() {
    Correct::new([2, 64, 1], "add.u32 %r8, smem, tid; st.shared.u8 [%r8], tid;\n st.global.u32 [out+4096], 7;")
        .breaks("[out+4096], 7", "[out+4096], cta", Race, "out+4096")
        .breaks("st.shared.u8 [%r8]", "st.shared.u8 [smem]", Race, "st.shared");
}

#[test]
fn a_warp_that_has_exited_counts_as_having_arrived() {
    let body = "@!%p1 st.shared.u32 [%r9], tid;\n @!%p1 exit;\n bar.sync 0;\n ld.shared.u32 %r0, [%r9+128];";
    Correct::new([1, 64, 1], body).breaks("bar.sync 0;", "bar.sync 0, 32;", Race, "ld.shared");
}

#[test]
fn a_flag_orders_blocks_only_with_a_release_and_an_acquire_that_reach_both() {
    let body = "@!%p2 bra READ;
        st.global.u32 [mine+4096], tid;
        bar.sync 0;
        @%p0 st.release.gpu.global.u32 [out+8192], 1;
        exit;
        READ: ld.acquire.gpu.global.u32 %r1, [out+8192];
        setp.eq.u32 %p3, %r1, 0; @%p3 bra READ;
        ld.global.u32 %r0, [mine+3840];";
    Correct::new([2, 64, 1], body)
        .survives("@%p0 st.release.gpu", "fence.acq_rel.gpu; @%p0 st.relaxed.gpu")
        .survives("@%p0 st.release.gpu", "membar.gl; @%p0 st.volatile")
        .survives("ld.acquire.gpu.global.u32 %r1, [out+8192];", "ld.volatile.global.u32 %r1, [out+8192]; membar.gl;")
        .breaks("st.release.gpu", "st.relaxed.gpu", Race, "mine+4096")
        .breaks("ld.acquire.gpu", "ld.relaxed.gpu", Race, "mine+3840")
        .breaks("@%p0 st.release.gpu", "fence.acq_rel.cta; @%p0 st.relaxed.gpu", Race, "mine+4096")
        .breaks("st.release.gpu", "st.release.cta", Race, "st.release")
        .breaks("bar.sync 0;", "", Race, "mine+4096");
}

#[test]
fn the_last_arrival_at_a_counter_is_ordered_after_every_block() {
    let body = "st.global.u32 [mine+4096], cta;
        atom.acq_rel.gpu.global.add.u32 %r1, [out+8192], 1; setp.ne.u32 %p3, %r1, 599; @%p3 exit;
        SUM: mad.wide.u32 %d0, %r1, 4, out;
        ld.global.u32 %r2, [%d0+4096];
        add.u32 %r0, %r0, %r2; sub.u32 %r1, %r1, 1; setp.ge.s32 %p3, %r1, 0; @%p3 bra SUM;";
    Correct::new([600, 1, 1], body).breaks("atom.acq_rel", "atom.release", Race, "ld.global");
}

#[test]
fn atomics_must_come_after_the_store_that_clears_them() {
    let body = "@%p0 st.shared.u32 [smem], 0;\n bar.sync 0;\n red.shared.add.u32 [smem], 1;
        bar.sync 1;\n ld.shared.u32 %r0, [smem];";
    let correct = Correct::new([1, 128, 1], body);
    correct.breaks("bar.sync 0;", "", Race, "st.shared");
    correct.breaks("@%p0 st.shared.u32 [smem], 0;", "", Uninitialised, "red.shared");
}

#[test]
fn a_cluster_barrier_orders_remote_accesses_and_exits() {
    let body = "xor.b32 %r1, cta, 1; mapa.shared::cluster.u32 %r8, %r9, %r1;
        st.shared.u32 [%r9], tid;
        barrier.cluster.arrive.release; barrier.cluster.wait;
        ld.shared::cluster.u32 %r0, [%r8];
        barrier.cluster.arrive.relaxed; barrier.cluster.wait;";
    Correct::new([2, 64, 2], body)
        .survives("barrier.cluster.arrive.release", "fence.acq_rel.cluster; barrier.cluster.arrive.relaxed")
        .breaks("arrive.release", "arrive.relaxed", Race, "st.shared")
        .breaks("barrier.cluster.arrive.relaxed; barrier.cluster.wait;", "", EarlyExit, "ld.shared::cluster");
}

#[test]
fn a_cp_async_is_visible_to_its_own_warp_after_its_group_is_waited_for() {
    let body = "xor.b32 %r8, %r9, 128;
        cp.async.ca.shared.global [%r9], [mine+4096], 4; cp.async.commit_group;
        cp.async.ca.shared.global [%r9+512], [mine+4096], 4; cp.async.commit_group;
        cp.async.wait_group 1; bar.sync 0;
        ld.shared.u32 %r0, [%r8];";
    Correct::new([1, 64, 1], body)
        .breaks("wait_group 1", "wait_group 2", ReadBeforeCopy, "ld.shared")
        .breaks("cp.async.wait_group 1; bar.sync 0;", "bar.sync 0; cp.async.wait_group 1;", ReadBeforeCopy, "ld.shared")
        .breaks("bar.sync 0;", "", ReadBeforeCopy, "ld.shared")
        .breaks("ld.shared.u32 %r0, [%r8]", "st.global.u32 [mine+4096], 1", SourceOverwritten, "[%r9+512]");
}

#[test]
fn a_bulk_store_needs_a_fence_before_it_and_a_wait_after_it() {
    let body = "st.shared.u32 [%r9], tid;
        fence.proxy.async; bar.sync 0;
        @%p0 cp.async.bulk.global.shared::cta.bulk_group [out+4096], [smem], 256; cp.async.bulk.commit_group;
        cp.async.bulk.wait_group 0; bar.sync 1;
        st.shared.u32 [%r9], 99;
        ld.global.u32 %r0, [mine+4096];";
    Correct::new([1, 64, 1], body)
        .survives("fence.proxy.async; bar.sync 0;", "bar.sync 0; @%p0 fence.proxy.async.shared::cta;")
        .breaks("fence.proxy.async;", "", MissingProxyFence, "[%r9], tid")
        .breaks("fence.proxy.async;", "@%p0 fence.proxy.async;", MissingProxyFence, "[%r9], tid")
        .breaks("fence.proxy.async;", "fence.proxy.async.global;", MissingProxyFence, "[%r9], tid")
        .breaks("cp.async.bulk.commit_group;", "", SourceOverwritten, "[%r9], 99")
        .breaks("wait_group 0", "wait_group.read 0", ReadBeforeCopy, "ld.global");
}

#[test]
fn an_mbarrier_must_count_the_bytes_of_its_copies() {
    let copy = "@%p0 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes";
    let body = format!(
        "@%p0 mbarrier.init.shared.b64 [smem+1024], 1; bar.sync 0;
        @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [smem+1024], 256;
        {copy} [smem], [out+4096], 128, [smem+1024];
        {copy} [smem+128], [out+4096], 128, [smem+1024];
        {}
        ld.shared.u32 %r0, [%r9];",
        wait("smem+1024", "0")
    );
    let correct = Correct::new([1, 64, 1], &body);
    for bytes in ["], 128;", "], 240;", "], 272;"] {
        correct.breaks("], 256;", bytes, ByteCount, "expect_tx");
    }
    correct.breaks("[smem+1024], 1;", "[smem+1024], 2;", ArrivalCount, "mbarrier.init");
    correct.breaks("[smem+1024], 0;", "[smem+1024], 1;", Phase, "try_wait");
}

#[test]
fn an_edited_tensor_map_needs_its_own_fence() {
    let words = (0..16).map(|word| format!("ld.u64 %d0, [map+{0}]; st.global.u64 [out+{0}+4096], %d0;", 8 * word));
    let body = format!(
        "{}
        st.shared.u32 [smem], 1; fence.proxy.async; fence.proxy.tensormap::generic.release.gpu;
        fence.proxy.tensormap::generic.acquire.gpu [out+4096], 128; add.u64 %d1, out, 4096;
        cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%d1, {{0}}], [smem];",
        words.collect::<String>()
    );
    let acquire = "fence.proxy.tensormap::generic.acquire.gpu [out+4096], 128;";
    Correct::new([1, 1, 1], &body).breaks(acquire, "", MissingProxyFence, "cp.async.bulk.tensor");
}

#[test]
fn a_wgmma_holds_its_registers_and_moves_carry_that_along() {
    let body = "mad.lo.u32 %r8, tid, 16, smem; st.shared.v4.b32 [%r8], {0, 0, 0, 0}; fence.proxy.async; bar.sync 0;
        bfe.u32 %r7, smem, 4, 14; or.b32 %r7, %r7, 0x80000; mov.b64 %d0, {%r7, 16}; add.u32 %r5, tid, 0;
        wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 {%r1, %r2, %r3, %r4}, {%r5, %r5, 0, 0}, %d0, 0, 1, 1, 0;
        wgmma.commit_group.sync.aligned; mov.b32 %r6, %r1; add.u32 %r10, %r5, 1;
        wgmma.wait_group.sync.aligned 0;
        add.f32 %r2, %r6, %r6;
        wgmma.fence.sync.aligned; /* again */
        wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 {%r1, %r2, %r3, %r4}, %d0, %d0, 1, 1, 1, 0, 0;";
    let in_even_lanes = "and.b32 %r11, tid, 1; setp.eq.u32 %p3, %r11, 0; @%p3 wgmma.commit_group";
    Correct::new([1, 128, 1], body)
        .breaks("aligned 0;", "aligned 1;", RegisterInFlight, "add.f32")
        .breaks("add.u32 %r10, %r5, 1", "add.u32 %r5, %r5, 1", RegisterInFlight, "%r5, %r5, 1")
        .breaks("add.u32 %r10, %r5, 1", "mov.b32 %r3, 0", RegisterInFlight, "%r3, 0")
        .breaks("wgmma.fence.sync.aligned;", "", MissingWgmmaFence, "{%r5")
        .breaks("wgmma.fence.sync.aligned; /* again */", "", MissingWgmmaFence, "add.f32")
        .breaks("/* again */", "neg.f32 %r3, %r3;", MissingWgmmaFence, "neg.f32")
        .breaks("wgmma.commit_group", in_even_lanes, Divergence, "commit_group")
        .breaks("bar.sync 0;", "bar.sync 0; @!%p1 exit;", Divergence, "wait_group");
}

#[test]
fn a_shuffle_from_a_lane_that_has_exited_may_not_be_used() {
    let body = "setp.ge.u32 %p3, tid, 6; @%p3 exit;\n shfl.sync.bfly.b32 %r1, tid, 1, 31, -1;\n add.u32 %r0, %r1, 1;";
    Correct::new([1, 32, 1], body).breaks("tid, 6", "tid, 7", Divergence, "shfl");
}

#[test]
fn stores_of_one_value_count_as_one_store() {
    let body = "st.shared.u32 [smem], 7;\n ld.shared.u32 %r0, [smem];\n bar.sync 0;\n @%p0 st.shared.u32 [smem], 8;";
    Correct::new([1, 96, 1], body)
        .breaks("[smem], 7;", "[smem], tid;", Race, "[smem], tid")
        .breaks("st.shared.u32 [smem], 7;", "@%p1 st.shared.u32 [smem], 7;", Race, "ld.shared")
        .breaks("ld.shared.u32 %r0, [smem];\n bar.sync 0;", "@%p1 bar.sync 0, 32;", Race, "[smem], 8");
}

#[test]
fn identical_bulk_stores_count_as_one_store() {
    let body = "add.u32 %r1, tid, 0; st.shared.u32 [%r9], %r1; fence.proxy.async; bar.sync 0; mov.u32 %r8, smem;
        cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [map, {0}], [%r8];
        cp.async.bulk.global.shared::cta.bulk_group [out+4096], [%r8], 128;
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;";
    let correct = Correct::new([2, 64, 1], body);
    correct.breaks("tid, 0;", "tid, cta;", Race, "cp.async.bulk");
    correct.breaks("mov.u32 %r8, smem;", "and.b32 %r8, tid, 1; mad.lo.u32 %r8, %r8, 128, smem;", Race, "cp.async.bulk");
    let (warps, bytes_of_stores, bytes_of_threads) = (4, 2 * 128, 128 * 4);
    let written = correct.edited(Config::default(), "", "").run().unwrap().global.written_bytes;
    assert_eq!(written, warps * bytes_of_stores + bytes_of_threads);
}

#[test]
fn unwritten_memory_may_be_loaded_but_not_used() {
    let body = "ld.shared.u32 %r1, [%r9];\n mov.b32 %r2, %r1;\n add.u32 %r0, tid, 1;";
    Correct::new([1, 32, 1], body).breaks("%r0, tid, 1", "%r0, %r2, 1", Uninitialised, "ld.shared");

    let mut kernel = Kernel::new("ld.u64 %d0, [map]; ld.global.u32 %r0, [%d0];");
    let fresh = kernel.gpu.alloc(4).unwrap();
    kernel.map[..8].copy_from_slice(&fresh.to_le_bytes());
    assert_eq!(kernel.finding().kind(), Uninitialised);
    kernel.gpu.fill(fresh, 0xFF, 4).unwrap();
    assert_eq!(kernel.words(1), [u32::MAX]);
}

#[test]
fn a_race_is_let_through_with_checks_off_and_names_its_seed_with_them_on() {
    let run = |config| Kernel::on(config, "st.shared.u32 [smem], tid;").run();
    run(Config::default().checks(false)).unwrap();
    let finding = run(Config::default().seed(41)).unwrap_err();
    assert_eq!(finding.seed(), 41);
    assert!(finding.to_string().contains("seed was 41"), "{finding}");
}
