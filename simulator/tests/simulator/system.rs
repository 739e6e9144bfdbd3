//! What the driver gives a launch: a cooperative launch's workspace, and reserved shared memory.

use tilewright_sim::{FindingKind, Launch, Module};

use crate::kernel::{Kernel, each, schedules};

/// Each block writes a word, meets the others at the grid barrier, and reads its neighbour's.
const GRID_SYNC: &str = "mov.u32 %r1, %envreg1; mov.u32 %r2, %envreg2; mov.b64 %d0, {%r2, %r1};
    setp.eq.u64 %p0, %d0, 0; @%p0 trap;
    st.global.u32 [mine+8192], cta;
    red.release.gpu.add.u32 [%d0+4], 1; mov.u32 %r4, %nctaid.x;
    WAIT: ld.acquire.gpu.u32 %r3, [%d0+4]; setp.lt.u32 %p0, %r3, %r4; @%p0 bra WAIT;
    xor.b64 %d1, mine, 4; ld.global.u32 %r0, [%d1+8192];";

fn one_block_per_sm(blocks: u32) -> Launch {
    Launch::new([blocks, 1, 1], [1; 3]).shared_bytes(200_000)
}

#[test]
fn all_blocks_of_a_cooperative_launch_are_resident() {
    for config in schedules() {
        let mut kernel = Kernel::on(config, GRID_SYNC).launch(one_block_per_sm(20).cooperative(true));
        let free_bytes = kernel.gpu.free_bytes();
        for _ in 0..2 {
            assert_eq!(kernel.words(20), each(20, |block| block ^ 1));
        }
        assert_eq!(kernel.gpu.free_bytes(), free_bytes);
    }
}

#[test]
fn a_grid_barrier_needs_a_cooperative_launch_that_fits() {
    let plain = Kernel::new(GRID_SYNC).launch(one_block_per_sm(2)).finding();
    assert!(plain.message().contains("cooperative"), "{plain}");
    let too_large = Kernel::new(GRID_SYNC).launch(one_block_per_sm(133).cooperative(true)).finding();
    assert_eq!(too_large.kind(), FindingKind::IllegalLaunch);
    assert!(too_large.message().contains("only 132 fit"), "{too_large}");
}

#[test]
fn reserved_shared_memory_starts_as_zeros_and_has_bounds() {
    let body =
        |offset: u32| format!("mov.u32 %r1, %reserved_smem_offset_1; atom.shared.add.u32 %r0, [%r1+{offset}], 1;");
    assert_eq!(Kernel::new(&body(284)).words(32), each(32, |lane| lane));
    assert_eq!(Kernel::new(&body(288)).finding().kind(), FindingKind::OutOfBounds);
    assert_eq!(Kernel::new("ld.shared.u32 %r0, [128];").finding().kind(), FindingKind::OutOfBounds);
}

#[test]
fn a_launch_can_be_cancelled() {
    let mut kernel = Kernel::new("FOR_EVER: bra FOR_EVER;");
    let (module, launch) = (Module::parse(&kernel.text()).unwrap(), Launch::new([1; 3], [32, 1, 1]));
    let outcome = kernel.gpu.launch_until(&module, "test", &launch, &[&[0; 8], &[0; 128]], &|| true);
    assert!(outcome.unwrap_err().message().contains("cancelled"));
}
