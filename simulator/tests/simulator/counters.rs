//! The counters of a summary.

use tilewright_sim::Inexactness::*;

use crate::kernel::Kernel;

#[test]
fn bytes_are_counted_by_space_and_direction() {
    let body = "mad.lo.u32 %r9, tid, 4, smem; cp.async.ca.shared.global [%r9], [mine+4096], 4, 2; cp.async.wait_all;
        ld.shared.u8 %r0, [%r9];";
    let summary = Kernel::new(body).run().unwrap();
    assert_eq!((summary.global.read_bytes, summary.global.written_bytes), (64, 128));
    assert_eq!((summary.shared.read_bytes, summary.shared.written_bytes), (32, 128));
}

#[test]
fn bank_conflicts_are_counted_by_pass() {
    for (stride, load, passes) in [
        (0, "ld.shared.u32 %r1", None),
        (1, "ld.shared.u8 %r1", None),
        (4, "ld.shared.u32 %r1", None),
        (132, "ld.shared.u32 %r1", None),
        (16, "ld.shared.v4.u32 {%r1, %r2, %r3, %r4}", None),
        (8, "ld.shared.u32 %r1", Some((1, 1))),
        (128, "ld.shared.u32 %r1", Some((1, 31))),
        (16, "ld.shared.v2.u32 {%r1, %r2}", Some((2, 2))),
        (128, "ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r1, %r2}", Some((2, 14))),
    ] {
        let summary = Kernel::new(&format!("mad.lo.u32 %r9, tid, {stride}, smem; {load}, [%r9];")).run().unwrap();
        let found = summary.bank_conflicts.first().map(|line| (line.ideal_passes, line.extra_passes));
        assert_eq!(found, passes, "{load} with a stride of {stride}");
    }
}

#[test]
fn bank_conflicts_of_one_source_line_are_added_up() {
    let body = "mad.lo.u32 %r9, tid, 8, smem;\n.loc 1 3 1\nld.shared.u32 %r1, [%r9];
        .loc 1 7 1\nld.shared.u32 %r1, [%r9];\n.loc 1 7 9\nld.shared.u32 %r1, [%r9];";
    let summary = Kernel::new(body).prelude(".file 1 \"kernel.rs\"").run().unwrap();
    let lines = summary.bank_conflicts.iter().map(|line| (line.location.as_ref().unwrap().line, line.extra_passes));
    assert_eq!(lines.collect::<Vec<_>>(), [(7, 2), (3, 1)]);
}

#[test]
fn inline_assembly_belongs_to_the_line_of_its_statement() {
    let body = ".loc 1 3 1\n// begin inline asm\n.loc 1 4 1\nex2.approx.f32 %r1, %r0;\n// end inline asm
        .loc 1 7 1\nlg2.approx.f32 %r1, %r0;";
    let summary = Kernel::new(body).prelude(".file 1 \"kernel.py\"").run().unwrap();
    let lines = summary.inexact.iter().map(|inexact| inexact.location.as_ref().unwrap().line);
    assert_eq!(lines.collect::<Vec<_>>(), [3, 7]);
}

#[test]
fn only_inexact_instructions_that_ran_are_listed() {
    let body = "ex2.approx.f32 %r1, %r0; mul.f32 %r2, %r1, %r1; mov.b32 %r3, %r2; sub.f32 %r4, %r3, %r1;
        mul.f32 %r5, %r1, %r1; add.rn.f32 %r6, %r5, %r1; add.f32 %r7, %r6, %r1;
        red.global.add.f32 [out+4096], %r7; red.global.add.u32 [out+4100], 1; bra END; sin.approx.f32 %r1, %r1; END:";
    let summary = Kernel::new(body).run().unwrap();
    let found: Vec<_> = summary.inexact.iter().map(|inexact| (inexact.opcode.as_str(), inexact.reason)).collect();
    let fused = [("mul.f32", Fusable), ("sub.f32", Fusable)];
    assert_eq!(found, [("ex2.approx.f32", Approximation), fused[0], fused[1], ("red.global.add.f32", UnorderedSum)]);
}
