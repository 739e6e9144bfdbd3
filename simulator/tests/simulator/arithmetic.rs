//! Instructions that compute, on values worked out from the PTX ISA's definitions.

use proptest::prelude::*;

use crate::kernel::Kernel;

/// Each case leaves its result in `%r0`.
#[track_caller]
fn check(cases: &[(&str, u32)]) {
    for &(code, wanted) in cases {
        let found = Kernel::new(&format!("{code};")).shape(1, 1).words(1)[0];
        assert_eq!(found, wanted, "`{code}` gave {found:#x}, not {wanted:#x}");
    }
}

#[test]
fn integer_arithmetic_wraps_saturates_and_widens() {
    check(&[
        ("add.sat.s32 %r0, 0x7FFFFFFF, 1", 0x7FFF_FFFF),
        ("add.u16x2 %r0, 0x0001FFFF, 0x00010001", 0x0002_0000),
        ("mul.hi.s32 %r0, -2, 3", u32::MAX),
        ("mul.hi.u32 %r0, -2, 3", 2),
        ("mul.hi.u64 %d0, -1, -1; cvt.u32.u64 %r0, %d0", u32::MAX - 1),
        ("mul.wide.s16 %r0, -3, 5", -15i32 as u32),
        ("mad.wide.s32 %d0, -1, 8, 0; mov.b64 {_, %r0}, %d0", u32::MAX),
        ("mul24.hi.u32 %r0, 0xFF800000, 0x10", 0x800),
        ("div.s32 %r0, -7, 2", -3i32 as u32),
        ("div.s32 %r0, 0x80000000, -1", 0x8000_0000),
        ("rem.s32 %r0, -7, 2", u32::MAX),
        ("div.u32 %r0, 7, 0", u32::MAX),
        ("abs.s32 %r0, -5", 5),
        ("min.u32 %r0, -1, 4", 4),
        ("min.s32.relu %r0, -1, 4", 0),
        ("max.s16x2 %r0, 0xFFFF0002, 0x00018000", 0x0001_0002),
        ("sad.s32 %r0, -3, 4, 10", 17),
        ("dp4a.s32.u32 %r0, 0x01FF0203, 0x01FF0101, 1000", 751),
        ("dp2a.hi.s32.s32 %r0, 0xFFFF0002, 0x03040000, 0", 5),
        ("add.cc.u32 %r1, -1, 1; addc.u32 %r0, 5, 0", 6),
        ("sub.cc.u32 %r1, 0, 1; subc.u32 %r0, 5, 0", 4),
        ("mad.lo.cc.u32 %r1, -1, -1, -1; madc.hi.u32 %r0, -1, -1, 0", u32::MAX),
    ]);
}

#[test]
fn bit_instructions_handle_their_edges() {
    check(&[
        ("shl.b32 %r0, 1, 32", 0),
        ("shr.s32 %r0, 0x80000000, 99", u32::MAX),
        ("shr.u32 %r0, -1, 28", 15),
        ("shf.l.wrap.b32 %r0, 0x80000000, 1, 33", 3),
        ("shf.r.clamp.b32 %r0, 1, 2, 99", 2),
        ("bfe.s32 %r0, 0xF00, 8, 4", u32::MAX),
        ("bfe.u32 %r0, 0x80000000, 30, 8", 2),
        ("bfe.s32 %r0, 0x80000000, 30, 8", -2i32 as u32),
        ("bfi.b32 %r0, 0xAB, -1, 4, 4", 0xFFFF_FFBF),
        ("bfind.s32 %r0, -3", 1),
        ("bfind.shiftamt.u32 %r0, 1", 31),
        ("bfind.u32 %r0, 0", u32::MAX),
        ("clz.b32 %r0, 0", 32),
        ("popc.b64 %r0, -1", 64),
        ("brev.b32 %r0, 6", 0x6000_0000),
        ("bmsk.clamp.b32 %r0, 4, 99", 0xFFFF_FFF0),
        ("szext.wrap.s32 %r0, 0x14, 3", -4i32 as u32),
        ("fns.b32 %r0, 0xAAAAAAAA, 2, -1", 1),
        ("lop3.b32 %r0, 0xF0, 0xCC, 0xAA, 0x1A", 0x1A),
        ("prmt.b32 %r0, 0x33221180, 0x77665544, 0x8741", 0xFF77_4411),
        ("prmt.b32.b4e %r0, 0x33221100, 0x77665544, 1", 0x6677_0011),
        ("mov.b16 %h0, -1; mov.b16 %h1, 2; mov.b32 %r0, {%h0, %h1}", 0x0002_FFFF),
        ("{ .reg .v2 .b32 v; mov.v2.b32 v, {3, 4}; mov.b32 %r0, v.y; }", 4),
    ]);
}

#[test]
fn float_arithmetic_rounds_as_it_is_told() {
    check(&[
        ("add.rn.f32 %r0, 1.0, 0f00000001", 0x3F80_0000),
        ("add.rp.f32 %r0, 1.0, 0f00000001", 0x3F80_0001),
        ("add.rp.ftz.f32 %r0, 1.0, 0f00000001", 0x3F80_0000),
        ("sub.rz.f32 %r0, 1.0, 0f00000001", 0x3F7F_FFFF),
        ("sub.rm.f32 %r0, 1.0, 1.0", 0x8000_0000),
        ("mul.rz.f32 %r0, 0f7F7FFFFF, 2.0", 0x7F7F_FFFF),
        ("mul.f32 %r0, 0f7F800000, 0.0", 0x7FFF_FFFF),
        ("fma.rn.f32 %r0, 0f3F800001, 0f3F800001, 0fBF800002", 0x2880_0000),
        ("fma.rn.sat.f32 %r0, 2.0, 2.0, 0.0", 0x3F80_0000),
        ("div.rn.f32 %r0, 1.0, 3.0", 0x3EAA_AAAB),
        ("div.rz.f32 %r0, 1.0, 3.0", 0x3EAA_AAAA),
        ("div.rz.f32 %r0, 1.0, 0.0", 0x7F80_0000),
        ("sqrt.rp.f32 %r0, 2.0", 0x3FB5_04F4),
        ("div.rp.f64 %d0, 1.0, 3.0; cvt.u32.u64 %r0, %d0", 0x5555_5556),
        ("fma.rm.f64 %d0, 1.0, 1.0, -1e-300; cvt.u32.u64 %r0, %d0", u32::MAX),
        ("ex2.approx.ftz.f32 %r0, 3.0", 0x4100_0000),
        ("min.f32 %r0, 0.0, 0f80000000", 0x8000_0000),
        ("max.f32 %r0, 0f7FC00000, 1.0", 0x3F80_0000),
        ("max.NaN.f32 %r0, 0f7FC00000, 1.0", 0x7FFF_FFFF),
        ("max.xorsign.abs.f32 %r0, -2.0, 1.0", 0xC000_0000),
        ("copysign.f32 %r0, -1.0, 2.0", 0xC000_0000),
        ("add.f16x2 %r0, 0x3C007BFF, 0x3C007BFF", 0x4000_7C00),
        ("fma.rn.relu.bf16x2 %r0, 0xBF804000, 0x40004000, 0x3F803F80", 0x0000_40A0),
        ("neg.bf16x2 %r0, 0xBF803F80", 0x3F80_BF80),
    ]);
}

#[test]
fn comparisons_know_signs_and_nan() {
    check(&[
        ("setp.lt.s32 %p0, -1, 0; selp.b32 %r0, 1, 2, %p0", 1),
        ("setp.lo.u32 %p0|%p1, -1, 0; selp.b32 %r0, 1, 2, %p1", 1),
        ("setp.ne.f32 %p0, 0f7FC00000, 1.0; selp.b32 %r0, 1, 2, %p0", 2),
        ("setp.neu.f32 %p0, 0f7FC00000, 1.0; selp.b32 %r0, 1, 2, %p0", 1),
        ("mov.pred %p1, -1; setp.eq.and.u32 %p0, 1, 1, !%p1; selp.b32 %r0, 1, 2, %p0", 2),
        ("set.gt.f32.s32 %r0, 2, 1", 0x3F80_0000),
        ("set.gt.u32.f16x2 %r0, 0x40000000, 0x3C003C00", 0xFFFF_0000),
        ("slct.u32.f32 %r0, 1, 2, 0f80000000", 1),
        ("testp.subnormal.f32 %p0, 0f00000001; selp.b32 %r0, 1, 2, %p0", 1),
    ]);
}

#[test]
fn conversions_round_clamp_and_pack() {
    check(&[
        ("cvt.s32.s8 %r0, 0x180", -128i32 as u32),
        ("cvt.sat.u8.s32 %r0, 300", 255),
        ("cvt.rni.s32.f32 %r0, 2.5", 2),
        ("cvt.rmi.s32.f32 %r0, -0.5", u32::MAX),
        ("cvt.rzi.u32.f32 %r0, -3.0", 0),
        ("cvt.rzi.s32.f32 %r0, 0f7F800000", 0x7FFF_FFFF),
        ("cvt.rzi.s32.f32 %r0, 0f7FC00000", 0),
        ("cvt.rpi.f32.f32 %r0, 1.25", 0x4000_0000),
        ("cvt.rz.f32.u32 %r0, -1", 0x4F7F_FFFF),
        ("cvt.rn.f32.u64 %r0, 0x8000008000000001", 0x5F00_0001),
        ("cvt.rn.f16x2.f32 %r0, 1.0, 2.0", 0x3C00_4000),
        ("cvt.rn.satfinite.f16x2.f32 %r0, 1e9, -1e9", 0x7BFF_FBFF),
        ("cvt.rn.satfinite.e4m3x2.f32 %h0, 1000.0, 1.0; cvt.u32.u16 %r0, %h0", 0x7E38),
        ("cvt.rn.f16x2.e5m2x2 %r0, 0x3CC0", 0x3C00_C000),
        ("cvt.rna.tf32.f32 %r0, 0f3F801000", 0x3F80_2000),
        ("cvt.f32.f16 %r0, 1", 0x3380_0000),
        ("cvt.pack.sat.s8.s32.b32 %r0, 300, -300, 0x1234", 0x1234_7F80),
    ]);
}

proptest! {
    #[test]
    fn directed_roundings_bracket_the_nearest(a: u32, b: u32, c: u32, operation in 0..4usize) {
        let [x, y, z] = [a, b, c].map(f32::from_bits);
        let (name, nearest) = [("add", x + y), ("mul", x * y), ("div", x / y), ("fma", x.mul_add(y, z))][operation];
        prop_assume!(!nearest.is_nan());
        let third = if name == "fma" { format!(", {c}") } else { String::new() };
        let [down, up, inward] = ["rm", "rp", "rz"].map(|mode| {
            f32::from_bits(Kernel::new(&format!("{name}.{mode}.f32 %r0, {a}, {b}{third};")).words(1)[0])
        });
        prop_assert!(up == down || up == down.next_up());
        prop_assert!(nearest == down || nearest == up);
        prop_assert_eq!(inward.abs(), down.abs().min(up.abs()));
    }
}

#[test]
fn video_instructions_select_saturate_and_merge() {
    check(&[
        ("vadd4.u32.u32.u32.sat %r0, 0xF0010203, 0x20010101, 0", 0xFF02_0304),
        ("vabsdiff4.u32.u32.u32.add %r0, 0x0A000005, 0x00FF0007, 1000", 1267),
        ("vavrg2.s32.s32.s32 %r0, 0xFFFD0003, 0, 0", 0xFFFE_0002),
        ("vset4.s32.u32.lt %r0, 0xFF010203, 0x00020202, 0", 0x0101_0000),
        ("mov.b32 %r1, 0x04030201; vmax4.u32.u32.u32 %r0.b30, %r1.b0123, 0, -1", 0x01FF_FF04),
        ("mov.b32 %r1, 0x8000FF00; vsub.s32.s32.u32 %r0.b2, %r1.h1, %r1.b1, -1", 0xFF01_FFFF),
        ("vabsdiff.s32.s32.s32.max %r0, -5, 4, 3", 9),
        ("vshl.u32.u32.u32.wrap %r0, 3, 33", 6),
    ]);
}

#[test]
fn the_nan_from_outside_a_tensor_makes_an_fma_zero() {
    check(&[("mov.b32 %r1, 0x7FF74000; mov.b32 %r2, 0x3C003C00; fma.rn.oob.f16x2 %r0, %r1, %r2, %r2", 0x4200)]);
}

#[test]
fn a_128_bit_swap_compares_both_halves() {
    let swap = |expected: &str| {
        format!(
            ".reg .b128 q<3>; st.global.v2.b64 [out+16], {{1, 2}}; mov.b128 q0, {expected}; mov.b128 q1, {{3, 4}};
            atom.global.cas.b128 q2, [out+16], q0, q1; atom.global.exch.b128 q2, [out+16], q2;
            mov.b128 {{%d0, %d1}}, q2; mad.lo.u64 %d0, %d1, 16, %d0; cvt.u32.u64 %r0, %d0"
        )
    };
    check(&[(&swap("{1, 2}"), 0x43), (&swap("{1, 5}"), 0x21)]);
}
