//! The portable path, and 32-bit inputs.

use tilewright::{Accumulation, Device, Element, Gemm, Result, e4m3, e5m2};

use crate::fixtures::matrix;

#[test]
fn the_identity_keeps_every_bit_of_an_f32() -> Result<()> {
    const SIDE: usize = 46;
    let device = Device::best()?;
    let a = matrix::<f32>(&device, [SIDE; 2], |row, col| f32::from(row == col));
    let counting: Vec<f32> = (0..SIDE * SIDE).map(|index| index as f32).collect();
    let b = device.upload(&counting, [SIDE; 2])?;
    for accumulation in [Accumulation::Promoted, Accumulation::Fast] {
        assert_eq!(Gemm::new(&a, &b).accumulation(accumulation).run::<f32>()?.to_vec()?, counting);
    }
    for portable in [false, true] {
        let cut = Gemm::new(&a, &b).accumulation(Accumulation::Tf32).portable(portable).run::<f32>()?.to_vec()?;
        assert_eq!(cut[2047..2052], [2047.0, 2048.0, 2048.0, 2050.0, 2050.0]);
    }
    Ok(())
}

fn widens_every_pattern<T: Element + Into<f32>>(one: T) -> Result<()> {
    let device = Device::best()?;
    let patterns: Vec<T> = (0..256).map(T::from_word).collect();
    let (column, one) = (device.upload(&patterns, [256, 1])?, device.upload(&[one], [1, 1])?);
    for swap in [false, true] {
        let product = Gemm::new(&column, &one).portable(true).swap_operands(swap).run::<f32>()?.to_vec()?;
        for (found, expected) in product.into_iter().zip(patterns.iter().map(|&value| value.into())) {
            assert!(found == expected || (found.is_nan() && f32::is_nan(expected)), "{found} for {expected}");
        }
    }
    Ok(())
}

#[test]
fn every_8_bit_pattern_is_widened_exactly() -> Result<()> {
    widens_every_pattern(e4m3::from_f32(1.0))?;
    widens_every_pattern(e5m2::from_f32(1.0))
}

#[test]
fn a_plan_for_tf32_serves_only_a_caller_who_asked_for_it() -> Result<()> {
    let device = Device::best()?;
    let (a, d) = (device.zeros::<f32>([8, 8])?, device.zeros::<f32>([8, 8])?);
    let plan = Gemm::new(&a, &a).accumulation(Accumulation::Tf32).plan(&d)?;
    let refusal = Gemm::new(&a, &a).launch(&plan, &d).unwrap_err().to_string();
    assert!(refusal.contains("rounds f32 to tf32, which was not asked for"), "{refusal}");
    Ok(())
}
