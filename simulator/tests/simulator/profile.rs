//! The counters of each source line.

use tilewright_sim::{Config, ElementType, LineCounters, Summary, TensorMap};

use crate::kernel::Kernel;

/// A kernel that runs `setup` on source line 1, `subject` on line 2, and its last store on line 3.
fn profiled(setup: &str, subject: &str) -> Kernel {
    let body = format!("\n.loc 1 1 1\n{setup}\n.loc 1 2 1\n{subject}\n.loc 1 3 1\n");
    Kernel::on(Config::default().profile(true), &body).prelude(".file 1 \"kernel.rs\"")
}

fn subject(summary: &Summary) -> &LineCounters {
    summary.lines.iter().find(|line| line.location.as_ref().is_some_and(|at| at.line == 2)).unwrap()
}

#[test]
fn sectors_are_counted_against_the_ideal() {
    for (stride, access, sectors) in [
        (4, "ld.global.u32 %r1, [%d0+4096];", (4, 4)),
        (128, "ld.global.u32 %r1, [%d0+4096];", (32, 4)),
        (128, "st.u32 [%d0+4096], tid;", (32, 4)),
        (4, "ld.global.u32 %r1, [%d0+4100];", (5, 4)),
        (0, "ld.global.u32 %r1, [%d0+4096];", (1, 1)),
        (-8, "ld.global.u32 %r1, [%d0+4120];", (8, 4)),
        (16, "ld.global.v4.u32 {%r1, %r2, %r3, %r4}, [%d0+4096];", (16, 16)),
        (4, "atom.global.add.u32 %r1, [%d0+4096], 1;", (4, 4)),
        (128, "setp.lt.u32 %p0, tid, 3; @%p0 ld.global.u32 %r1, [%d0+4096];", (3, 1)),
        (64, "cp.async.cg.shared.global [%r9], [%d0+4096], 16; cp.async.wait_all;", (32, 16)),
        (4, "st.shared.u32 [%r9], tid; ld.param.u64 %d1, [out_param];", (0, 0)),
    ] {
        let setup = format!("mad.wide.s32 %d0, tid, {stride}, out; mad.lo.u32 %r9, tid, 16, smem;");
        let summary = profiled(&setup, access).run().unwrap();
        let line = subject(&summary);
        assert_eq!((line.sectors, line.ideal_sectors), sectors, "{access} with a stride of {stride}");
    }
}

#[test]
fn a_tma_box_counts_the_sectors_of_its_rows_inside_the_tensor() {
    let store = "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [map, {0, 0}], [smem];
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;";
    let fill = "mov.u32 %r9, smem; FILL: st.shared.u32 [%r9], 0; add.u32 %r9, %r9, 4; sub.u32 %r8, %r9, smem;
        setp.lt.u32 %p0, %r8, 128; @%p0 bra FILL; fence.proxy.async;";
    let mut kernel = profiled(fill, store).shape(1, 1);
    // Six of the box's eight rows exist, and each is half a sector.
    kernel.map = TensorMap::new(ElementType::F32, kernel.out + 4096, &[16, 6], &[64], &[4, 8]).encode().unwrap();
    let summary = kernel.run().unwrap();
    assert_eq!((subject(&summary).sectors, subject(&summary).ideal_sectors), (6, 3));
}

#[test]
fn a_line_adds_up_its_instructions_and_bank_conflicts_over_loops_and_warps() {
    let repeat = "AGAIN: ld.shared.u32 %r1, [%r9]; add.u32 %r8, %r8, 1; setp.lt.u32 %p0, %r8, 5; @%p0 bra AGAIN;";
    let summary = profiled("mov.u32 %r8, 0; mad.lo.u32 %r9, tid, 16, smem;", repeat).shape(3, 64).run().unwrap();
    let line = subject(&summary);
    let loads = 5 * 3 * 2;
    assert_eq!((line.instructions, line.ideal_passes, line.extra_passes), (4 * loads, loads, 3 * loads));
    assert_eq!(summary.lines.iter().map(|line| line.instructions).sum::<u64>(), summary.steps);
    assert_eq!((summary.grid, summary.block), ([3, 1, 1], [64, 1, 1]));
}

#[test]
fn lines_are_counted_only_on_request() {
    assert_eq!(Kernel::new("").run().unwrap().lines, []);
}
