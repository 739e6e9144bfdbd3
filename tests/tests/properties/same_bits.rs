//! Every variant on a GPU and on the simulator, bit for bit.

use tilewright::{DType, Device, Gemm, GemmVariant, GroupAxis, GroupedGemm, Order, Result, SimulatorOptions};
use tilewright_skip::{Need, skip_if};

/// The product of normal values, with an edge along each axis and K cut into at most `split` parts.
fn bits(device: &Device, variant: &GemmVariant, (split, output): (u32, DType)) -> Result<Vec<u8>> {
    if variant.groups.is_some() {
        return grouped_bits(device, variant, (split, output));
    }
    let (m, n, k) = (variant.tile.rows as usize + 16, variant.tile.cols as usize + 16, 784);
    let operand = |dtype, [rows, cols]: [usize; 2], order, seed| match order {
        Order::RowMajor => device.random(dtype, [rows, cols], seed),
        Order::ColMajor => Ok(device.random(dtype, [cols, rows], seed)?.t()),
    };
    let a = operand(variant.inputs.0, [m, k], variant.layouts.0, 1)?;
    let (b, d) = (operand(variant.inputs.1, [k, n], variant.layouts.1, 2)?, device.empty(output, [m, n])?);
    let gemm = Gemm::new(&a, &b).variant(variant.name).accumulation(variant.accumulation);
    gemm.swap_operands(false).split(split).run_into(&d)?;
    d.to_bytes()
}

/// The same in uneven groups. In wgrad the bits of the bias's gradient follow.
fn grouped_bits(device: &Device, variant: &GemmVariant, (split, output): (u32, DType)) -> Result<Vec<u8>> {
    let (sizes, rows, n) = (device.upload(&[141, 0, 3, 400], [4])?, 550, variant.tile.cols as usize + 16);
    let (first, is_wgrad) = (device.random(variant.inputs.0, [rows, 144], 1)?, variant.groups == Some(GroupAxis::K));
    let second = device.random(variant.inputs.1, if is_wgrad { vec![rows, n] } else { vec![4, n, 144] }, 2)?;
    let (d, sums) =
        (device.empty(output, if is_wgrad { vec![4, 144, n] } else { vec![rows, n] })?, device.zeros([4, 144])?);
    let gemm = if is_wgrad {
        GroupedGemm::wgrad(&first, &second, &sizes).bias_gradient(&sums)
    } else {
        GroupedGemm::forward(&first, &second, &sizes)
    };
    gemm.variant(variant.name).accumulation(variant.accumulation).split(split).run_into(&d)?;
    Ok([d.to_bytes()?, sums.to_bytes()?].concat())
}

#[test]
fn every_variant_gives_the_same_bits_on_the_gpu_and_the_simulator() -> Result<()> {
    let gpu = Device::best()?;
    if skip_if(gpu.description().is_simulated, Need::Gpu) {
        return Ok(());
    }
    let options = SimulatorOptions::default().sm_count(gpu.description().sm_count).checks(false);
    let runs = |variant: &&GemmVariant| variant.compiled.is_some_and(|it| gpu.description().runs(it.arch));
    let variants: Vec<_> =
        tilewright::gemm_variants().iter().chain(tilewright::grouped_variants()).filter(runs).collect();
    assert!(!variants.is_empty());
    let compare = |variant: &&GemmVariant| {
        for case in [(1, DType::F32), (3, DType::F32), (2, DType::BF16)] {
            let simulated = bits(&Device::simulator_with(options), variant, case)?;
            assert!(bits(&gpu, variant, case)? == simulated, "{} differs with {case:?}", variant.name);
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> =
            variants.chunks(8).map(|some| scope.spawn(|| some.iter().try_for_each(compare))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("no variant differs"))
    })
}
