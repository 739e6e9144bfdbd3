//! Tensor-core instructions on integers, bits and f64, against plain loops over the PTX ISA's fragments.

use crate::kernel::{Kernel, each};

/// Register `index` of A (from 0) or of B (from 4) holds this in each lane.
fn word(index: u32, lane: u32) -> u32 {
    (lane + 32 * index + 1).wrapping_mul(0x9E37_79B1)
}

const WORDS: &str = "mad.lo.u32 %r10, tid, 0x9E3779B1, 0x9E3779B1; mul.lo.u32 %r9, 32, 0x9E3779B1;
    add.u32 %r11, %r10, %r9; add.u32 %r12, %r11, %r9; add.u32 %r13, %r12, %r9; add.u32 %r14, %r13, %r9;
    add.u32 %r15, %r14, %r9;";

/// Element `k` of a line whose quad is `quad`, and whose halves are in the registers `first` and `second`.
fn element([first, second]: [u32; 2], quad: u32, k: u32, bits: u32, is_signed: bool) -> i32 {
    let bit = k * bits;
    let top = word(if bit < 128 { first } else { second }, 4 * quad + bit / 32 % 4) << (32 - bits - bit % 32);
    if is_signed { top as i32 >> (32 - bits) } else { (top >> (32 - bits)) as i32 }
}

#[test]
fn integer_mma_multiplies_in_every_shape() {
    let types = [(8, "s8.u8", ""), (4, "s4.u4", ""), (1, "b1.b1", ".and.popc"), (1, "b1.b1", ".xor.popc")];
    let shapes = [
        (8, 128, "{%r1, %r0}, {%r10}, {%r14}, {5, 5}"),
        (16, 128, "{%r1, %r2, %r3, %r0}, {%r10, %r11}, {%r14}, {5, 5, 5, 5}"),
        (16, 256, "{%r1, %r2, %r3, %r0}, {%r10, %r11, %r12, %r13}, {%r14, %r15}, {5, 5, 5, 5}"),
    ];
    for ((bits, names, last), (m, line_bits, operands)) in types.into_iter().flat_map(|ty| shapes.map(|it| (ty, it))) {
        let (depth, a_first) = (line_bits / bits, m / 16);
        let code = format!("{WORDS} mma.sync.aligned.m{m}n8k{depth}.row.col.s32.{names}.s32{last} {operands};");
        let expected = each(32, |lane| {
            let term = |k| {
                let a = element([a_first, a_first + 2], lane / 4, k, bits, bits > 1);
                let b = element([4, 5], lane % 4 * 2 + 1, k, bits, false);
                if last.contains("xor") { a ^ b } else { a * b }
            };
            (5 + (0..depth).map(term).sum::<i32>()) as u32
        });
        assert_eq!(Kernel::new(&code).words(32), expected, "{code}");
    }
}

#[test]
fn satfinite_clamps_a_sum_that_would_wrap() {
    for (modifier, expected) in [("", 0x8000_000F), (".satfinite", 0x7FFF_FFFF)] {
        let code = format!(
            "mma.sync.aligned.m8n8k16.row.col{modifier}.s32.s8.s8.s32 {{%r0, %r1}}, {{-1}}, {{-1}}, {{0x7FFFFFFF, 0}};"
        );
        assert_eq!(Kernel::new(&code).words(1), [expected]);
    }
}

#[test]
fn f64_mma_sums_along_k_in_every_shape() {
    // A is its lane plus 100 times its register, and B its lane less its register.
    let values = ".reg .f64 a<8>, b<4>; cvt.rn.f64.u32 a0, tid; mov.f64 b0, a0;".to_owned()
        + &(1..8).map(|i| format!("add.rn.f64 a{i}, a0, {i}00.0;")).collect::<String>()
        + &(1..4).map(|i| format!("sub.rn.f64 b{i}, a0, {i}.0;")).collect::<String>();
    for (m, depth) in [(8, 4), (16, 4), (16, 8), (16, 16)] {
        let list = |name: &str, count: u32| (0..count).map(|i| format!("{name}{i}")).collect::<Vec<_>>().join(", ");
        let (d, a, b, c) = (list("%d", m / 4), list("a", m * depth / 32), list("b", depth / 4), list("0.5e", m / 4));
        let code = format!(
            "{values} mma.sync.aligned.m{m}n8k{depth}.row.col.f64.f64.f64.f64 {{{d}}}, {{{a}}}, {{{b}}}, {{{c}}};
            cvt.rzi.s32.f64 %r0, %d{};",
            m / 4 - 1
        );
        let expected = each(32, |lane| {
            let a = |k: u32| (lane / 4 * 4 + k % 4 + 100 * (k / 4 * m / 8 + m / 16)) as i32;
            let b = |k: u32| ((lane % 4 * 2 + 1) * 4 + k % 4) as i32 - (k / 4) as i32;
            ((0..depth).map(|k| a(k) * b(k)).sum::<i32>() + if m == 8 { 5 } else { 500 }) as u32
        });
        assert_eq!(Kernel::new(&code).words(32), expected, "m{m}n8k{depth}");
    }
}

#[test]
fn integer_wgmma_takes_a_from_shared_memory_or_registers() {
    let code = "mad.lo.u32 %r9, tid, 16, smem; mov.b32 %r8, 0xFEFEFEFE; st.shared.v4.b32 [%r9], {%r8, %r8, %r8, %r8};
        fence.proxy.async; bar.sync 0; bfe.u32 %r7, smem, 4, 14; or.b32 %r7, %r7, 0x80000; mov.b64 %d0, {%r7, 16};
        mov.b32 %r0, 99; wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n8k32.s32.s8.u8 {%r0, %r1, %r2, %r3}, %d0, %d0, 0;
        wgmma.mma_async.sync.aligned.m64n8k32.satfinite.s32.u8.s8 {%r0, %r1, %r2, %r3}, {tid, 0, 0, 0}, %d0, 1;
        wgmma.mma_async.sync.aligned.m64n8k256.s32.b1.b1.and.popc {%r0, %r1, %r2, %r3}, %d0, %d0, 1;
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;";
    let expected = each(128, |tid| (32 * -2 * 254 - 2 * (tid as i32 / 4 * 16 + 6) + 32 * 7) as u32);
    assert_eq!(Kernel::new(code).shape(1, 128).words(128), expected);
}

#[test]
fn fp8_mma_has_a_shallow_shape() {
    let code =
        "mma.sync.aligned.m16n8k16.row.col.f32.e4m3.e5m2.f32 {%r0, %r1, %r2, %r3}, {0x38404838, 0}, {0x403C3C3C},
        {0.5, 0.0, 0.0, 0.0};";
    assert_eq!(Kernel::new(code).words(32), [36.5f32.to_bits(); 32]);
}
