//! Faults planted in the tcgen05 instructions of real kernels.

use tilewright::FindingKind::{self, *};
use tilewright::{Card, DType, Device, Gemm, Result, SimulatorOptions, TiledScales};
use tilewright_tests::native::Native;

use crate::planted::Change::{self, *};
use crate::planted::plant;
use crate::product::finding_of;

const SINGLE: &str = "native_bf16_rc_128x32_s2_sm100a";
const PAIR: &str = "native_bf16_rc_128x32_s2_c2x1_sm100a";
const SCALED: &str = "native_mxfp8_mxfp8_e5m2_rc_128x128_s2_sm100a";

/// One cluster takes three tiles, and so reuses an accumulator, and goes round its ring twice for each.
fn run(name: &str, seed: u64, edit: impl Fn(&str) -> String + Send + Sync + 'static) -> Result<()> {
    let (blocks, n) = (if name == PAIR { 2 } else { 1 }, if name == SCALED { 128 } else { 32 });
    let device = Device::simulator_editing(SimulatorOptions::of(Card::B200).sm_count(blocks).seed(seed), edit);
    let (dtypes, k) = if name == SCALED { ([DType::E4M3, DType::E5M2], 512) } else { ([DType::BF16; 2], 256) };
    let m = 3 * 128 * blocks as usize;
    let matrix = |dtype, rows| device.upload_bytes(dtype, &vec![0x30; rows * 512], [rows, k]);
    let (a, b) = (matrix(dtypes[0], m)?, matrix(dtypes[1], n)?.t());
    let gemm = Gemm::new(&a, &b).family::<Native>(()).variant(name).swap_operands(false).split(1);
    if name != SCALED {
        return gemm.run::<f32>().map(drop);
    }
    let scales = |rows| TiledScales::new(&device.upload(&vec![127u8; rows * k / 32], [rows, k / 32])?);
    gemm.tiled_scales(&scales(m)?, &scales(n)?).run::<f32>().map(drop)
}

#[track_caller]
fn assert_found(name: &str, text: &'static str, change: Change, kinds: &[FindingKind]) {
    for seed in 0..3 {
        let edit = move |ptx: &str| if ptx.contains("tcgen05") { plant(ptx, "", text, change) } else { ptx.to_owned() };
        let finding = finding_of(run(name, seed, edit)).unwrap_or_else(|| panic!("seed {seed} finds nothing"));
        assert!(kinds.contains(&finding.kind()), "{finding}");
    }
}

/// `name: variant, PTX text, change => kind;`
macro_rules! faults {
    ($($name:ident: $variant:expr, $text:expr, $change:expr => $($kind:ident)or+;)*) => {$(
        #[test]
        fn $name() {
            assert_found($variant, $text, $change, &[$($kind),+]);
        }
    )*};
}

const COMMIT: &str = "tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64";

faults! {
    tensor_memory_never_freed: SINGLE, "tcgen05.dealloc", Remove => Leak;
    too_few_columns_allocated: SINGLE, "tcgen05.alloc", Operand("shr.u32 x, x, 1") => OutOfBounds;
    columns_that_are_no_power_of_two: SINGLE, "tcgen05.alloc", Operand("add.u32 x, x, 32") => IllegalInstruction;
    more_columns_freed_than_allocated: SINGLE, "tcgen05.dealloc", Operand("shl.b32 x, x, 1") => IllegalInstruction;
    no_wait_for_the_loads: SINGLE, "tcgen05.wait::ld", Remove => RegisterInFlight or Race;
    no_commit: SINGLE, "tcgen05.commit", Remove => Deadlock;
    an_arrival_in_place_of_the_commit: SINGLE, COMMIT, Replace("mbarrier.arrive.shared::cta.b64 _,") => OperandOverwritten or Race;
    no_fence_before_handing_over: SINGLE, "tcgen05.fence::before_thread_sync", Remove => MissingTcgen05Fence;
    no_fence_after_waiting: SINGLE, "tcgen05.fence::after_thread_sync", Remove => MissingTcgen05Fence;
    no_mma: SINGLE, "tcgen05.mma", Remove => Uninitialised;
    scales_never_copied: SCALED, "tcgen05.cp", Remove => Uninitialised;
    commit_that_misses_the_peer: PAIR, "multicast::cluster.b64 [", Replace("b64 [") => ByteCount;
    a_pair_that_allocates_as_single_blocks: PAIR, "tcgen05.alloc.cta_group::2", Replace("tcgen05.alloc.cta_group::1") => IllegalInstruction;
    pair_freed_with_no_cluster_barrier: PAIR, "barrier.cluster.wait", Remove => Race or Uninitialised or Divergence;
}

#[test]
fn a_card_without_tensor_memory_refuses_it() {
    let device = Device::simulator_editing(SimulatorOptions::of(Card::Rtx5090), |ptx| {
        ptx.replace("griddepcontrol.wait;", "griddepcontrol.wait; tcgen05.fence::after_thread_sync;")
    });
    let a = device.upload_bytes(DType::BF16, &[0; 128 * 128], [128, 64]).unwrap();
    let finding = finding_of(Gemm::new(&a, &a.t()).run::<f32>().map(drop)).expect("a finding");
    assert!(
        finding.kind() == IllegalInstruction && finding.to_string().contains("the RTX 5090 does not have"),
        "{finding}"
    );
}

#[test]
fn unaltered_kernels_are_clean_under_ten_seeds() {
    for (name, seed) in [SINGLE, PAIR, SCALED].into_iter().flat_map(|name| (0..10).map(move |seed| (name, seed))) {
        run(name, seed, str::to_owned).unwrap();
    }
}
