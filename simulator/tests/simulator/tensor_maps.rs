//! im2col copies, and tensor maps that a kernel builds for itself.

use tilewright_sim::{ElementType, FindingKind, TensorMap};

use crate::kernel::{Kernel, each, wait};

const DIMS: [u64; 4] = [4, 5, 4, 3];
const STRIDES: [u64; 3] = [16, 80, 320];

/// Runs a load of 32 rows of 16 bytes, after which each thread takes the first word of its row.
fn load(before: &str, copy: &str) -> Kernel {
    Kernel::new(&format!(
        "setp.eq.u32 %p0, tid, 0; {before} @%p0 mbarrier.init.shared.b64 [smem+1024], 1; fence.proxy.async; bar.sync 0;
        @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [smem+1024], 512; @%p0 {copy}; {}
        mad.lo.u32 %r1, tid, 16, smem; ld.shared.b32 %r0, [%r1];",
        wait("smem+1024", "0")
    ))
}

/// Each pixel holds its number, from 1.
fn images(kernel: &mut Kernel) -> u64 {
    kernel.upload(&(0..240u32).flat_map(|index| (index / 4 + 1).to_le_bytes()).collect::<Vec<_>>())
}

fn im2col(stride: u32, start: &str, tap: &str) -> Kernel {
    let opcode = "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes";
    let mut kernel = load("", &format!("{opcode} [smem], [map, {{{start}}}], [smem+1024], {{{tap}}}"));
    let map = TensorMap::im2col(ElementType::U32, images(&mut kernel), &DIMS, &STRIDES, &[[-1, -1]; 2], 4, 32);
    kernel.map = map.element_strides(&[1, stride, stride, 1]).encode().unwrap();
    kernel
}

#[test]
fn im2col_gathers_one_tap_of_a_padded_convolution() {
    for (stride, first, [tap_w, tap_h]) in [(1, 0, [0, 0]), (1, 33, [2, 1]), (2, 4, [1, 2])] {
        let (width, height) = (5u32.div_ceil(stride), 4u32.div_ceil(stride));
        let base = |output: u32| {
            let [w, h] = [output % width, output / width % height].map(|at| (at * stride) as i32 - 1);
            (w, h, (output / width / height) as i32)
        };
        let expected = each(32, |row| {
            let (w, h, n) = base(first + row);
            let (w, h) = (w + tap_w, h + tap_h);
            if (0..5).contains(&w) && (0..4).contains(&h) && n < 3 { (20 * n + 5 * h + w + 1) as u32 } else { 0 }
        });
        let (w, h, n) = base(first);
        assert_eq!(im2col(stride, &format!("0, {w}, {h}, {n}"), &format!("{tap_w}, {tap_h}")).words(32), expected);
    }
}

#[test]
fn an_im2col_store_scatters_pixels() {
    let mut kernel = Kernel::new(
        "mad.lo.u32 %r1, tid, 16, smem; st.shared.v4.b32 [%r1], {tid, tid, tid, tid}; fence.proxy.async; bar.sync 0;
        setp.eq.u32 %p0, tid, 0;
        @%p0 cp.async.bulk.tensor.4d.global.shared::cta.im2col_no_offs.bulk_group [map, {0, 3, 3, 0}], [smem];
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;",
    );
    let address = images(&mut kernel);
    kernel.map = TensorMap::im2col(ElementType::U32, address, &DIMS, &STRIDES, &[[0, 0]; 2], 4, 32).encode().unwrap();
    kernel.run().unwrap();
    let expected = each(240, |index| if (18..50).contains(&(index / 4)) { index / 4 - 18 } else { index / 4 + 1 });
    assert_eq!(kernel.read_words(address, 240), expected);
}

#[test]
fn an_im2col_copy_needs_its_own_kind_of_map_and_a_start_in_the_box() {
    assert!(im2col(1, "0, 4, 0, 0", "0, 0").finding().message().contains("outside the bounding box -1 to 3"));
    let mut kernel = im2col(1, "0, 0, 0, 0", "0, 0");
    kernel.map = TensorMap::new(ElementType::U32, kernel.out, &DIMS, &STRIDES, &[4, 2, 4, 4]).encode().unwrap();
    assert_eq!(kernel.finding().kind(), FindingKind::IllegalTensorMap);
}

#[test]
fn im2col_maps_keep_to_the_limits_of_the_driver() {
    for (corners, pixels, reason) in [
        (&[[-129, 0], [0, 0]][..], 32, "-128 to 127"),
        (&[[0, 0], [2, -2]], 32, "no pixels along dimension 2"),
        (&[[0, 0]; 2], 1025, "1 to 1024"),
        (&[[0, 0]], 32, "pairs of corners"),
    ] {
        let error = TensorMap::im2col(ElementType::U32, 0, &DIMS, &STRIDES, corners, 4, pixels).encode().unwrap_err();
        assert!(error.reason.contains(reason), "{error}");
    }
}

#[test]
fn a_map_is_built_from_zeroed_memory() {
    let fields = [
        ("global_address", "%d0"),
        ("rank", "1"),
        ("box_dim", "0, 4"),
        ("box_dim", "1, 32"),
        ("global_dim", "0, 4"),
        ("global_dim", "1, 20"),
        ("global_stride", "0, 48"),
        ("elemtype", "2"),
    ];
    let replace = |(field, value): (&str, &str)| {
        let bits = if matches!(field, "global_address" | "global_stride") { 64 } else { 32 };
        format!("@%p0 tensormap.replace.tile.{field}.shared::cta.b1024.b{bits} [smem+2048], {value};")
    };
    let build = format!(
        "ld.global.u64 %d0, [out+512]; mad.lo.u32 %r1, tid, 4, smem; st.shared.b32 [%r1+2048], 0; bar.warp.sync -1; {}
        tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [out+1024], [smem+2048], 128;
        fence.proxy.tensormap::generic.acquire.gpu [out+1024], 128;",
        fields.map(replace).concat()
    );
    let copy = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [smem], [out+1024, {0, 0}], [smem+1024]";
    let mut kernel = load(&build, copy);
    let address = images(&mut kernel);
    kernel.gpu.write(kernel.out + 512, &address.to_le_bytes()).unwrap();
    assert_eq!(kernel.words(32), each(32, |row| if row < 20 { 3 * row + 1 } else { 0 }));
}
