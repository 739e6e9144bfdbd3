//! The dynamic tile scheduler, whose clusters draw their tiles from a counter.

use tilewright::reference::GroupedCheck;
use tilewright::{DType, Device, Gemm, GroupedGemm, Result, SimulatorOptions, bf16};
use tilewright_skip::{Need, skip_if};

use crate::fixtures::{assert_exact, integers, small_device};

const PAIR: &str = "dense_bf16_rr_128x128_s6_c2x1_pp";

/// The seed decides the order of warps, and so which cluster draws which ticket.
fn options(seed: u64) -> SimulatorOptions {
    SimulatorOptions::default().sm_count(6).seed(seed)
}

#[test]
fn only_a_gemm_of_several_waves_draws_tickets() -> Result<()> {
    let without_counter =
        |ptx: &str| ptx.replace("atom.relaxed.gpu.global.add.u64", "trap; atom.relaxed.gpu.global.add.u64");
    for (rows, draws) in [(768, false), (769, true)] {
        let device = Device::simulator_editing(options(0), without_counter);
        let (a, b) = (integers::<bf16>(&device, [rows, 64], 1), integers::<bf16>(&device, [64, 128], 2));
        let outcome = Gemm::new(&a, &b).variant(PAIR).run::<f32>().and_then(|d| d.to_bytes());
        assert_eq!(outcome.is_err(), draws, "{rows} rows");
    }
    Ok(())
}

#[test]
fn every_launch_takes_every_tile_once_however_short_the_tiles_are() -> Result<()> {
    for (seed, variant) in (0..).zip([PAIR, "dense_bf16_rr_128x128_s6_pp", "dense_bf16_rr_128x256_s4_c2x1"]) {
        let device = Device::simulator_with(options(seed));
        for (k, split) in [(8, 1), (136, 2), (72, 1)] {
            let (a, b) = (integers::<bf16>(&device, [1100, k], 1), integers::<bf16>(&device, [k, 264], 2));
            // A tile that is taken twice is added twice.
            let d = device.zeros::<f32>([1100, 264])?;
            Gemm::new(&a, &b).variant(variant).split(split).plus(1.0, &d).run_into(&d)?;
            assert_exact(&a, &b, &d);
        }
    }
    Ok(())
}

/// With short tiles, a ticket's acknowledgement can overtake its load unless it has cluster scope. Only a GPU shows that.
#[test]
fn a_cluster_agrees_on_its_tickets_in_many_launches() -> Result<()> {
    let device = Device::best()?;
    if skip_if(device.description().is_simulated, Need::Gpu) {
        return Ok(());
    }
    let (a, b) = (device.random(DType::BF16, [4096, 512], 1)?, device.random(DType::BF16, [512, 1088], 2)?);
    let (gemm, d) = (Gemm::new(&a, &b).variant(PAIR).split(3), device.empty(DType::BF16, [4096, 1088])?);
    gemm.run_into(&d)?;
    let first = d.to_bytes()?;
    (0..20_000).try_for_each(|_| gemm.run_into(&d))?;
    assert!(d.to_bytes()? == first);
    Ok(())
}

#[test]
fn the_bits_do_not_depend_on_who_draws_which_ticket() -> Result<()> {
    let bits = |seed: u64| {
        let device = Device::simulator_with(options(seed));
        let (x, w) = (device.random(DType::BF16, [700, 256], 1)?, device.random(DType::BF16, [3, 128, 256], 2)?);
        // Seven tiles on six SMs, so the last one is split along K.
        let sizes = device.upload(&[300, 130, 260 - 4], [3])?;
        GroupedGemm::forward(&x, &w, &sizes)
            .variant("grouped_bf16_rc_gm_128x128_s6_pp")
            .split(4)
            .run::<f32>()?
            .to_bytes()
    };
    let first = bits(0)?;
    (1..4).try_for_each(|seed| bits(seed).map(|bits| assert!(bits == first, "seed {seed}")))
}

#[test]
fn wgrad_takes_each_of_many_long_short_and_empty_groups_once() -> Result<()> {
    let device = small_device()?;
    let sizes: Vec<i32> = (0..71).map(|group| [3, 0, 9, 1, 0, 70, 2][group * group % 11 % 7]).collect();
    let rows = sizes.iter().sum::<i32>() as usize;
    let (dy, x) = (integers::<bf16>(&device, [rows, 24], 1), integers::<bf16>(&device, [rows, 16], 2));
    let (sizes, dw) = (device.upload(&sizes, [71])?, integers::<f32>(&device, [71, 24, 16], 3));
    let gemm = GroupedGemm::wgrad(&dy, &x, &sizes).variant("grouped_bf16_cr_gk_64x64_s12").add_to_output(true);
    let check = GroupedCheck::of(&gemm, &dw)?.exact();
    gemm.run_into(&dw)?;
    let report = check.check(&dw)?;
    assert!(report.passed, "{report}");
    Ok(())
}
