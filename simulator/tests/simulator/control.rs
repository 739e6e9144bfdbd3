//! Divergence, calls, variables and printing.

use tilewright_sim::{Launch, Module};

use crate::kernel::{Kernel, each};

#[test]
fn lanes_reconverge_after_a_loop_of_uneven_length() {
    let mut kernel = Kernel::new(
        "mov.u32 %r1, 0;
        LOOP: setp.ge.u32 %p0, %r1, tid; @%p0 bra DONE;
            add.u32 %r1, %r1, 1; add.u32 %r0, %r0, %r1; bra.uni LOOP;
        DONE: activemask.b32 %r2; add.u32 %r0, %r0, %r2;",
    );
    assert_eq!(kernel.words(32), each(32, |lane| (lane * (lane + 1) / 2).wrapping_sub(1)));
}

#[test]
fn a_jump_table_sends_each_lane_its_own_way() {
    let mut kernel = Kernel::new(
        "rem.u32 %r1, tid, 3; TABLE: .branchtargets A, B, C; brx.idx %r1, TABLE;
        A: add.u32 %r0, %r0, 1; B: add.u32 %r0, %r0, 10; C: add.u32 %r0, %r0, 100;",
    );
    assert_eq!(kernel.words(32), each(32, |lane| [111, 110, 100][lane as usize % 3]));
}

#[test]
fn nested_scopes_have_their_own_registers_and_labels() {
    let count = "{ .reg .b32 %r1; .reg .pred p; mov.u32 %r1, 0;
        L: add.u32 %r1, %r1, 1; add.u32 %r0, %r0, 1; setp.lt.u32 p, %r1, 3; @p bra L; }";
    let mut kernel = Kernel::new(&format!("mov.u32 %r1, 100; {count} {count} add.u32 %r0, %r0, %r1;"));
    assert_eq!(kernel.words(1), [106]);
}

const FACTORIAL: &str = "
    .func (.param .b32 result) factorial(.param .b32 n) {
        .local .align 4 .b8 depot[4]; .reg .b32 %r<4>; .reg .b64 sp; .reg .pred p;
        ld.param.b32 %r0, [n]; mov.u32 %r2, 1; setp.eq.u32 p, %r0, 0; @p bra DONE;
        mov.u64 sp, depot; cvta.local.u64 sp, sp; st.u32 [sp], %r0; sub.u32 %r1, %r0, 1;
        { .param .b32 argument; .param .b32 back; st.param.b32 [argument], %r1;
          call.uni (back), factorial, (argument); ld.param.b32 %r2, [back]; }
        ld.u32 %r3, [sp]; min.u32 %r3, %r3, %r0; mul.lo.u32 %r2, %r2, %r3;
        DONE: st.param.b32 [result], %r2; ret;
    }
    .func (.param .b32 result) double(.param .b32 n) {
        .reg .b32 r; ld.param.b32 r, [n]; add.u32 r, r, r; st.param.b32 [result+0], r; ret;
    }
    .global .align 8 .u64 table[2] = {factorial, double};";

#[test]
fn calls_may_be_indirect_divergent_and_recursive() {
    let kernel = Kernel::new(
        "and.b32 %r1, tid, 1; mov.u64 %d0, table; mad.wide.u32 %d0, %r1, 8, %d0; ld.global.u64 %d0, [%d0];
        { .param .b32 argument; .param .b32 back; st.param.b32 [argument], tid;
          shape: .callprototype (.param .b32 _) _ (.param .b32 _);
          call (back), %d0, (argument), shape; ld.param.b32 %r0, [back]; }",
    );
    let wanted = each(12, |n| if n % 2 == 0 { (1..=n).product() } else { 2 * n });
    assert_eq!(kernel.prelude(FACTORIAL).shape(1, 12).words(12), wanted);
}

#[test]
fn variables_are_initialised_and_outlive_a_launch() {
    let mut kernel = Kernel::new(
        "ld.global.u64 %d0, [pointer]; ld.s8 %r1, [%d0]; ld.const.u32 %r2, [step]; atom.global.add.u32 %r3, [total], %r2;
        add.s32 %r0, %r1, %r3;",
    )
    .prelude(
        ".global .b8 bytes[3] = {1, 2, 255}; .const .u32 step = 10; .global .u32 total;
        .global .align 8 .u8 pointer[8] = {0xFF(generic(bytes)+2), 0xFF00(bytes), 0xFF0000(bytes), 0xFF000000(bytes),
            0xFF00000000(bytes), 0xFF0000000000(bytes)};",
    )
    .shape(1, 1);
    let module = Module::parse(&kernel.text()).unwrap();
    for wanted in [u32::MAX, 9, 19] {
        kernel.run_module(&module).unwrap();
        assert_eq!(kernel.read_words(kernel.out, 1), [wanted]);
    }
}

#[test]
fn special_registers_follow_the_launch() {
    let mut kernel = Kernel::new(
        "mov.u32 %r1, %tid.z; mov.u32 %r2, %ctaid.y; mov.u32 %r3, %cluster_ctarank; mov.u32 %r4, %lanemask_le;
        shl.b32 %r1, %r1, 8; shl.b32 %r2, %r2, 4; lop3.b32 %r1, %r1, %r2, %r3, 0xFE;
        red.global.max.u32 [out+400], %r1; red.global.max.u32 [out+404], %r4;",
    )
    .launch(Launch::new([2, 6, 1], [2, 3, 4]).cluster([2, 2, 1]));
    assert_eq!(kernel.words(102)[100..], [0x353, 0xFF_FFFF]);
}

/// A zero-terminated `.global` string.
pub fn c_string(name: &str, text: &str) -> String {
    let bytes: Vec<_> = text.bytes().map(|byte| byte.to_string()).collect();
    format!(".global .align 1 .b8 {name}[{}] = {{{}}};", text.len() + 1, bytes.join(", "))
}

#[test]
fn printing_follows_c() {
    let prelude = [
        ".extern .func (.param .b32 count) vprintf(.param .b64 format, .param .b64 values);",
        &c_string("text", "%d|%#06llx|%-4s|%.2f|%e|%g|100%%\n"),
        &c_string("word", "ok"),
    ];
    let kernel = Kernel::new(
        ".local .align 8 .b8 buffer[48]; sub.s32 %r1, tid, 1; st.local.u32 [buffer], %r1; st.local.u64 [buffer+8], 255;
        mov.u64 %d0, word; st.local.u64 [buffer+16], %d0; st.local.f64 [buffer+24], 2.5;
        st.local.f64 [buffer+32], 1234.5; st.local.f64 [buffer+40], 0.00025;
        cvta.local.u64 %d1, buffer; cvta.global.u64 %d2, text;
        { .param .b64 a; .param .b64 b; .param .b32 count; st.param.b64 [a], %d2; st.param.b64 [b], %d1;
          call.uni (count), vprintf, (a, b); }",
    );
    let printed = kernel.prelude(&prelude.concat()).shape(1, 2).run().unwrap().printed;
    let rest = "|0x00ff|ok  |2.50|1.234500e+03|0.00025|100%\n";
    assert_eq!(printed, format!("-1{rest}0{rest}"));
}
