//! Split-K reduced inside a cluster.

use tilewright::{DType, Device, Gemm, Result, SimulatorOptions, bf16};

use crate::fixtures::{assert_exact, integers};

#[test]
fn clusters_of_every_size_are_exact_and_need_no_workspace() -> Result<()> {
    let device = Device::best()?;
    let variants = ["dense_bf16_rr_64x64_s12", "dense_bf16_rr_128x64_s8", "dense_bf16_rr_128x128_s6_pp"];
    // The last tile has warps with no rows, and no number of K-splits divides K's 11 stages.
    let (a, b) = (integers::<bf16>(&device, [150, 696], 1), integers::<bf16>(&device, [696, 56], 2));
    for (split, variant) in (2..=8).zip(variants.into_iter().cycle()) {
        let d = device.zeros::<f32>([150, 56])?;
        let gemm = Gemm::new(&a, &b).variant(variant).swap_operands(false).split(split);
        let plan = gemm.plan(&d)?;
        assert_eq!((plan.split(), plan.workspace_bytes()), (split, 0), "{variant}");
        gemm.launch(&plan, &d)?;
        assert_exact(&a, &b, &d);
    }
    Ok(())
}

#[test]
fn splits_that_do_not_fit_one_wave_of_clusters_go_through_the_workspace() -> Result<()> {
    // Of 12 SMs, a GPC is sure to give only two clusters of 4.
    let device = Device::simulator_with(SimulatorOptions::default().sm_count(12));
    for (rows, is_in_clusters) in [(128, true), (192, false)] {
        let (a, b) = (integers::<bf16>(&device, [rows, 512], 1), integers::<bf16>(&device, [512, 64], 2));
        let d = device.zeros::<f32>([rows, 64])?;
        let gemm = Gemm::new(&a, &b).variant("dense_bf16_rr_64x64_s12").swap_operands(false).split(4);
        let plan = gemm.plan(&d)?;
        assert_eq!((plan.split(), plan.workspace_bytes() == 0), (4, is_in_clusters));
        gemm.launch(&plan, &d)?;
        assert_exact(&a, &b, &d);
    }
    Ok(())
}

#[test]
fn the_bits_do_not_depend_on_the_order_of_warps() -> Result<()> {
    let bits = |seed: u64| {
        let device = Device::simulator_with(SimulatorOptions::default().seed(seed));
        let (a, b) = (device.random(DType::BF16, [64, 640], 1)?, device.random(DType::BF16, [640, 64], 2)?);
        Gemm::new(&a, &b).variant("dense_bf16_rr_64x64_s12").split(5).run::<f32>()?.to_bytes()
    };
    let first = bits(0)?;
    (1..4).try_for_each(|seed| bits(seed).map(|bits| assert!(bits == first, "seed {seed}")))
}
