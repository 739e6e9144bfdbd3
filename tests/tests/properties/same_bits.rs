//! Every variant on a GPU and on the simulator, bit for bit.

use tilewright::{Compiled, DType, Device, Gemm, GemmVariant, GroupAxis, GroupedGemm, Order, Result, SimulatorOptions};
use tilewright_skip::{Need, skip_if};

use crate::fixtures::on_threads;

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

/// Asserts that each kernel that the GPU runs has the same `bits` there as on the simulator, with and without split-K.
pub fn assert_same_bits<V: Sync + 'static>(
    variants: impl Iterator<Item = (&'static Compiled, &'static V)>,
    per_thread: usize,
    bits: impl Fn(&Device, &V, (u32, DType)) -> Result<Vec<u8>> + Sync,
) -> Result<()> {
    let gpu = Device::best()?;
    if skip_if(gpu.description().is_simulated, Need::Gpu) {
        return Ok(());
    }
    let options = SimulatorOptions::default().sm_count(gpu.description().sm_count).checks(false);
    let variants: Vec<_> = variants.filter(|(kernel, _)| gpu.description().runs(kernel.arch)).collect();
    assert!(!variants.is_empty());
    on_threads(variants.chunks(per_thread), |some| {
        for (kernel, variant) in some {
            for case in [(1, DType::F32), (3, DType::F32), (2, DType::BF16)] {
                let simulated = bits(&Device::simulator_with(options), variant, case)?;
                assert!(bits(&gpu, variant, case)? == simulated, "{} differs with {case:?}", kernel.name);
            }
        }
        Ok(())
    })
}

#[test]
fn every_variant_gives_the_same_bits_on_the_gpu_and_the_simulator() -> Result<()> {
    let variants = tilewright::gemm_variants().iter().chain(tilewright::grouped_variants());
    assert_same_bits(variants.filter_map(|variant| Some((variant.compiled?, variant))), 8, bits)
}
