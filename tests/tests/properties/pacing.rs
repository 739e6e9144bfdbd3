//! GEMMs whose operands exceed the L2: their blocks are paced, and their tiles are rasterised along either axis.

use tilewright::reference::{GemmCheck, GroupedCheck};
use tilewright::{DType, Device, Gemm, GroupedGemm, Result, SimulatorOptions, bf16};

use crate::fixtures::{assert_exact, integers, is_full_size};

/// Every second stage is a checkpoint, and a rasterisation group is one or two tiles.
fn options(seed: u64) -> SimulatorOptions {
    SimulatorOptions::default().sm_count(4).l2_bytes(64 << 10).seed(seed)
}

fn paced_variant(prefix: &str, suffix: &str) -> &'static str {
    let names = tilewright::gemm_variants().iter().chain(tilewright::grouped_variants()).map(|variant| variant.name);
    names.into_iter().find(|name| name.starts_with(prefix) && name.ends_with(suffix)).unwrap()
}

fn is_paced(notes: &[String]) -> bool {
    notes.concat().contains("paced")
}

#[test]
fn paced_launches_in_a_row_are_exact_with_and_without_split_k() -> Result<()> {
    for (seed, suffix, [m, n]) in [(0, "s6_c2x1_pp", [700, 136]), (1, "s6_pp", [130, 648]), (2, "s4_c2x1", [600, 264])]
    {
        let device = Device::simulator_with(options(seed));
        let (a, b) = (integers::<bf16>(&device, [m, 336], 1), integers::<bf16>(&device, [336, n], 2));
        for split in [1, 2, 1] {
            let d = device.zeros::<f32>([m, n])?;
            let gemm = Gemm::new(&a, &b).variant(paced_variant("dense_bf16_rr_128x", suffix)).split(split);
            let plan = gemm.plan(&d)?;
            assert!(is_paced(&plan.notes()), "{plan:?}");
            gemm.launch(&plan, &d)?;
            assert_exact(&a, &b, &d);
        }
    }
    Ok(())
}

#[test]
fn the_counter_is_zero_again_when_the_next_launch_starts() -> Result<()> {
    // Each poll traps if it sees more departures than the other of two clusters can have made.
    let watch = |ptx: &str| {
        let check = |line: &str| match line.trim().strip_prefix("ld.relaxed.gpu.global.u64 ") {
            Some(operands) => {
                let seen = operands.split(',').next().unwrap();
                format!("{line}\n{{ .reg .pred stale; setp.ge.u64 stale, {seen}, {}; @stale trap; }}\n", 2u64 << 48)
            }
            None => format!("{line}\n"),
        };
        assert!(ptx.contains("ld.relaxed.gpu.global.u64 ") || !ptx.contains("wgmma"));
        ptx.lines().map(check).collect()
    };
    let device = Device::simulator_editing(options(0), watch);
    let (a, b) = (integers::<bf16>(&device, [512, 640], 1), integers::<bf16>(&device, [640, 128], 2));
    let d = device.zeros::<f32>([512, 128])?;
    let gemm = Gemm::new(&a, &b).variant(paced_variant("dense_bf16_rr_128x128", "c2x1_pp")).split(1);
    assert!(is_paced(&gemm.plan(&d)?.notes()));
    gemm.run_into(&d)?;
    gemm.run_into(&d)?;
    assert_exact(&a, &b, &d);
    Ok(())
}

#[test]
fn uneven_groups_leave_some_clusters_with_no_checkpoint_and_still_end() -> Result<()> {
    let device = Device::simulator_with(options(3));
    let (x, dy) = (integers::<bf16>(&device, [1200, 264], 1), integers::<bf16>(&device, [1200, 264], 2));
    let weights = integers::<bf16>(&device, [3, 264, 264], 3);
    for sizes in [[700, 0, 300], [0, 1, 0]] {
        let sizes = device.upload(&sizes, [3])?;
        let passes = [
            (GroupedGemm::dgrad(&dy, &weights, &sizes), "grouped_bf16_rr_gm_128x128", vec![1200, 264]),
            (GroupedGemm::wgrad(&dy, &x, &sizes), "grouped_bf16_cr_gk_128x128", vec![3, 264, 264]),
        ];
        for (gemm, prefix, shape) in passes {
            let (gemm, output) = (gemm.variant(paced_variant(prefix, "c2x1_pp")), device.zeros::<f32>(shape)?);
            assert!(is_paced(&gemm.plan(&output)?.notes()));
            gemm.run_into(&output)?;
            let report = GroupedCheck::of(&gemm, &output)?.exact().check(&output)?;
            assert!(report.passed, "{prefix}: {report}");
        }
    }
    Ok(())
}

#[test]
fn paced_gemms_on_two_streams_share_the_card() -> Result<()> {
    let mut device = Device::best()?;
    let [m, n, k] = if is_full_size(&device, "two paced GEMMs at once") {
        [8192, 4096, 8192]
    } else {
        device = Device::simulator_with(options(4));
        [512, 128, 640]
    };
    let (a, b) = (device.random(DType::BF16, [m, k], 1)?, device.random(DType::BF16, [k, n], 2)?);
    let outputs = [device.zeros::<f32>([m, n])?, device.zeros::<f32>([m, n])?];
    let streams = [device.new_stream()?, device.new_stream()?];
    device.synchronize()?;
    let gemm = Gemm::new(&a, &b).variant(paced_variant("dense_bf16_rr_128x128", "c2x1_pp"));
    assert!(is_paced(&gemm.plan(&outputs[0])?.notes()));
    for (stream, d) in streams.iter().zip(&outputs).cycle().take(4) {
        gemm.on(stream).run_into(d)?;
    }
    device.synchronize()?;
    let report = GemmCheck::new(&a, &b).zero_mean().check(&outputs[0])?;
    assert!(report.passed, "{report}");
    assert!(outputs[0].to_bytes()? == outputs[1].to_bytes()?);
    Ok(())
}
