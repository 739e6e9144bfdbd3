//! `cp.async`, bulk copies and TMA.

use tilewright_sim::{Config, ElementType, Swizzle, TensorMap};

use crate::kernel::{Kernel, each, schedules, wait};

const POISON: u32 = u32::MAX;

/// Makes `map` a matrix of 16 rows by 32 words that count from 1, in boxes of 8 rows. Returns its address.
fn counting_matrix(kernel: &mut Kernel, swizzle: Swizzle) -> u64 {
    let bytes: Vec<u8> = (1..=512u32).flat_map(u32::to_le_bytes).collect();
    let address = kernel.upload(&bytes);
    kernel.map =
        TensorMap::new(ElementType::U32, address, &[32, 16], &[128], &[32, 8]).swizzle(swizzle).encode().unwrap();
    address
}

/// Thread 0 sets up a barrier after the tile, and expects 1024 bytes.
const EXPECT: &str = "setp.eq.u32 %p0, tid, 0; add.u32 %r9, smem, 2048; mad.lo.u32 %r8, tid, 4, smem;
    @%p0 mbarrier.init.shared.b64 [%r9], 1; @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%r9], 1024;
    barrier.cluster.arrive; barrier.cluster.wait;";
const LOAD: &str = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes";

#[test]
fn a_cp_async_lands_at_its_wait_and_zeroes_its_tail() {
    let body = |waits: &str| {
        format!(
            "st.global.v2.u32 [out+16], {{7, 8}};
            cp.async.ca.shared.global [smem], [out+16], 8, 4; cp.async.commit_group;
            cp.async.ca.shared.global [smem+8], [out+16], 8; cp.async.commit_group; {waits}
            ld.shared.v4.u32 {{%r0, %r1, %r2, %r3}}, [smem]; st.global.v4.u32 [out], {{%r0, %r1, %r2, %r3}};"
        )
    };
    let run = |waits| Kernel::on(Config::default().checks(false), &body(waits)).shape(1, 1).words(4);
    assert_eq!(run(""), [POISON; 4]);
    assert_eq!(run("cp.async.wait_group 1;"), [7, 0, POISON, POISON]);
    assert_eq!(run("cp.async.wait_all;"), [7, 0, 7, 8]);
}

#[test]
fn cp_async_can_signal_an_mbarrier() {
    let body = format!(
        "mbarrier.init.shared.b64 [smem], 1; st.global.u32 [out+16], 7; cp.async.ca.shared.global [smem+8], [out+16], 4;
        cp.async.mbarrier.arrive.shared.b64 [smem]; mbarrier.arrive.shared.b64 _, [smem];
        {} ld.shared.u32 %r0, [smem+8];",
        wait("smem", "0")
    );
    assert_eq!(Kernel::new(&body).shape(1, 1).words(1), [7]);
}

#[test]
fn a_tensor_load_has_not_landed_before_its_barrier() {
    let mut kernel = Kernel::on(
        Config::default().checks(false),
        &format!("{EXPECT} @%p0 {LOAD} [smem], [map, {{0, 0}}], [%r9]; ld.shared.u32 %r0, [%r8];"),
    );
    counting_matrix(&mut kernel, Swizzle::None);
    assert_eq!(kernel.words(32), [POISON; 32]);
}

#[test]
fn a_multicast_swizzles_and_fills_in_every_block() {
    let body = format!(
        "{EXPECT} setp.eq.and.u32 %p1, cta, 1, %p0;
        @%p1 {LOAD}.multicast::cluster [smem], [map, {{0, 10}}], [%r9], 3;
        {} ld.shared.u32 %r0, [%r8];",
        wait("%r9", "0")
    );
    let wanted = each(512, |thread| {
        let (row, column) = (thread % 256 / 32, thread % 32);
        if row < 6 { (10 + row) * 32 + (column ^ (4 * row)) + 1 } else { 0 }
    });
    for config in schedules() {
        let mut kernel = Kernel::on(config, &body).shape(2, 256).cluster(2);
        counting_matrix(&mut kernel, Swizzle::Bytes128);
        assert_eq!(kernel.words(512), wanted);
    }
}

#[test]
fn tensor_stores_clip_and_reduce() {
    for config in schedules() {
        let mut kernel = Kernel::on(
            config,
            "mad.lo.u32 %r8, tid, 4, smem; st.shared.u32 [%r8], 1000; fence.proxy.async; bar.sync 0;
            setp.eq.u32 %p0, tid, 0;
            @%p0 cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [map, {0, 12}], [smem];
            @%p0 cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.tile.bulk_group [map, {0, 0}], [smem];
            cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0; bar.sync 0; st.shared.u32 [%r8], 0;",
        )
        .shape(1, 256);
        let matrix = counting_matrix(&mut kernel, Swizzle::None);
        kernel.run().unwrap();
        let wanted = each(512, |at| [at + 1001, at + 1001, at + 1, 1000][at as usize / 128]);
        assert_eq!(kernel.read_words(matrix, 512), wanted);
    }
}

#[test]
fn a_map_edited_on_the_device_takes_effect() {
    let body = format!(
        "{EXPECT} mad.wide.u32 %d0, tid, 4, map; ld.u32 %r1, [%d0]; st.shared.u32 [%r8+4096], %r1; bar.sync 0;
        @%p0 tensormap.replace.tile.global_dim.shared::cta.b1024.b32 [smem+4096], 0, 20;
        tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [out+1024], [smem+4096], 128;
        add.u64 %d1, out, 1024; fence.proxy.tensormap::generic.acquire.gpu [%d1], 128;
        @%p0 {LOAD} [smem], [%d1, {{0, 0}}], [%r9]; {} ld.shared.u32 %r0, [%r8];",
        wait("%r9", "0")
    );
    let mut kernel = Kernel::new(&body);
    counting_matrix(&mut kernel, Swizzle::None);
    assert_eq!(kernel.words(32), each(32, |column| if column < 20 { column + 1 } else { 0 }));
}

#[test]
fn bulk_copies_go_both_ways() {
    let body = format!(
        "st.global.f32 [mine+4096], 1.5; fence.proxy.async; {EXPECT}
        @%p0 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [smem], [out+4096], 1024, [%r9]; {}
        @%p0 cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [out+4096], [smem], 64;
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0; bar.sync 0; ld.global.u32 %r0, [mine+4096];",
        wait("%r9", "0")
    );
    assert_eq!(Kernel::new(&body).words(32), each(32, |lane| if lane < 16 { 3f32 } else { 1.5 }.to_bits()));
}

#[test]
fn remote_stores_count_their_bytes() {
    let body = format!(
        "{EXPECT} xor.b32 %r1, cta, 1; mapa.shared::cluster.u32 %r2, %r8, %r1; mapa.shared::cluster.u32 %r3, %r9, %r1;
        st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.u32 [%r2], cta, [%r3];
        {} ld.shared.u32 %r0, [%r8];",
        wait("%r9", "0")
    );
    assert_eq!(Kernel::new(&body).shape(2, 256).cluster(2).words(512), each(512, |thread| 1 - thread / 256));
}
