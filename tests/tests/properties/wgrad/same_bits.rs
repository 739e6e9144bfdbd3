//! The same bits each time, in any order of warps, and on a GPU and the simulator.

use tilewright::{ConvWgrad, DType, Device, Result, SimulatorOptions, WgradVariant, wgrad_variants};

use super::fixtures::{same_3x3, shapes};
use crate::fixtures::{effort, small_device};
use crate::same_bits::assert_same_bits;

/// The gradient of normal values, with an edge along each axis and the sum cut into at most `split` parts.
fn bits(device: &Device, variant: &WgradVariant, (split, output): (u32, DType)) -> Result<Vec<u8>> {
    let (convolution, filters) = (same_3x3().layout(variant.layout), variant.tile.cols as usize + 16);
    let [x, dy] = shapes(convolution, [16, 5, 7, 32], filters);
    let (x, dy) = (device.random(variant.inputs.0, x, 1)?, device.random(variant.inputs.1, dy, 2)?);
    let (dw, scale) = (device.random(output, [filters, 3, 3, 32], 3)?, device.upload(&[0.3f32], [1])?);
    let wgrad = ConvWgrad::new(&x, &dy, convolution).variant(variant.name).accumulation(variant.accumulation);
    wgrad.split(split).scale_x(&scale).scale_dy(&scale).add_to_output(true).run_into(&dw)?;
    dw.to_bytes()
}

#[test]
fn a_split_sum_has_the_same_bits_every_time_and_in_any_order_of_warps() -> Result<()> {
    let (device, case) = (small_device()?, (3, DType::F32));
    let description = device.description();
    let other = Device::simulator_with(SimulatorOptions::default().sm_count(description.sm_count).seed(7));
    for dtype in [DType::BF16, DType::E4M3] {
        let suits = |variant: &&WgradVariant| variant.inputs.0 == dtype && description.runs(variant.tile.arch);
        let variant = wgrad_variants().iter().find(suits).unwrap();
        let first = bits(&other, variant, case)?;
        for _ in 0..effort(&device, 1, 100) {
            assert!(bits(&device, variant, case)? == first, "{} changed its result", variant.name);
        }
        other.take_summaries().iter().for_each(|(name, it)| assert!(it.inexact.is_empty(), "{name}: {:?}", it.inexact));
    }
    Ok(())
}

#[test]
fn every_variant_gives_the_same_bits_on_the_gpu_and_the_simulator() -> Result<()> {
    assert_same_bits(wgrad_variants().iter().map(|variant| (variant.compiled.expect(variant.name), variant)), 4, bits)
}
