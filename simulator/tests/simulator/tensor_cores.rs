//! Tensor-core instructions as the interpreter issues them. Their arithmetic is tested where it is defined.

use tilewright_sim::FindingKind;

use crate::kernel::{Kernel, assert_always_gives, each};

/// Fills 2 KiB with bf16 ones, and multiplies them twice. The accumulators are copied while they are in flight.
const MULTIPLY: &str = "
    mad.lo.u32 %r9, tid, 16, smem; mov.b32 %r8, 0x3F803F80; st.shared.v4.b32 [%r9], {%r8, %r8, %r8, %r8};
    fence.proxy.async; bar.sync 0;
    bfe.u32 %r7, smem, 4, 14; or.b32 %r7, %r7, 0x80000; mov.b64 %d0, {%r7, 16};
    wgmma.fence.sync.aligned;
    wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 {%r1, %r2, %r3, %r4}, %d0, %d0, 0, 1, 1, 0, 0;
    wgmma.commit_group.sync.aligned; mov.b32 %r0, %r1;
    wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 {%r0, %r2, %r3, %r4}, {%r8, %r8, 0, 0}, %d0, 1, -1, 1, 0;
    wgmma.commit_group.sync.aligned;";

#[test]
fn operands_may_be_reused_after_the_wait() {
    let body = format!("{MULTIPLY} wgmma.wait_group.sync.aligned 0; st.shared.b32 [%r9], 0;");
    assert_always_gives(&body, 128, &[8f32.to_bits(); 128]);
}

#[test]
fn overwriting_an_operand_in_flight_is_found() {
    let body =
        format!("{MULTIPLY} wgmma.wait_group.sync.aligned 1; st.shared.b32 [%r9], 0; wgmma.wait_group.sync.aligned 0;");
    assert_eq!(Kernel::new(&body).shape(1, 128).finding().kind(), FindingKind::OperandOverwritten);
}

#[test]
fn a_wgmma_needs_a_whole_warpgroup() {
    assert_eq!(Kernel::new(MULTIPLY).shape(1, 96).finding().kind(), FindingKind::IllegalInstruction);
}

#[test]
fn a_stored_matrix_loads_back_transposed() {
    let numbered = "mul.lo.u32 %r1, tid, 0x20002; add.u32 %r1, %r1, 0x10000; mad.lo.u32 %r9, tid, 16, smem;";
    let transposed = each(32, |lane| {
        let low = lane % 4 * 16 + lane / 4;
        (low + 8) << 16 | low
    });
    for code in [
        "stmatrix.sync.aligned.m8n8.x1.shared.b16 [%r9], {%r1}; ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {%r0}, [%r9];",
        "movmatrix.sync.aligned.m8n8.trans.b16 %r0, %r1;",
    ] {
        assert_eq!(Kernel::new(&format!("{numbered} {code}")).words(32), transposed);
    }
}
