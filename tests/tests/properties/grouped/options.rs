//! Which group, row and column each value of an option belongs to.

use tilewright::reference::GroupedCheck;
use tilewright::{Activation, DType, Device, GroupedGemm, Result, Tensor, bf16};
use tilewright_tests::grouped::GroupedSaving;

use super::experts::{Experts, Guarded, PASSES, Pass, UNTOUCHED, painted, scramble};
use crate::fixtures::{assert_refused, small_device};

const SIZES: [i32; 4] = [5, 0, 70, 2];
/// N and K are the same, so that only the values show an option that lies along the wrong one.
const SHAPE: [usize; 3] = [80, 24, 24];
const FACTORS: [f64; 5] = [0.25, 0.5, 2.0, -4.0, 8.0];

/// Powers of two, which keep every result exact.
fn factors(device: &Device, shape: &[usize]) -> Result<Tensor<f32>> {
    painted(device, DType::F32, shape, &FACTORS, |at| scramble(at, 5))?.typed()
}

/// What [`factors`] of this shape has for a plane, row and column.
fn factor(shape: &[usize], at: [usize; 3]) -> f32 {
    let sizes = [&[1; 3][shape.len()..], shape].concat();
    FACTORS[scramble([0, 1, 2].map(|axis| if sizes[axis] == 1 { 0 } else { at[axis] }), 5)] as f32
}

#[test]
fn each_shape_of_scale_follows_its_operand() -> Result<()> {
    let (device, [t, n, k], g) = (small_device()?, SHAPE, SIZES.len());
    for pass in PASSES {
        let lines: [[&[usize]; 2]; 2] = match pass {
            Pass::Forward => [[&[t, 1], &[g, n, 1]], [&[t, 1], &[n, 1]]],
            Pass::Masked => [[&[g, t, 1], &[g, n, 1]], [&[t, 1], &[n, 1]]],
            Pass::Dgrad => [[&[t, 1], &[g, 1, k]], [&[t, 1], &[1, k]]],
            Pass::Wgrad => [[&[g, 1, n], &[g, 1, k]], [&[1, n], &[1, k]]],
        };
        let wholes: [[&[usize]; 2]; 3] = [[&[1, 1], &[1, 1]], [&[g, 1, 1], &[1, 1]], [&[1, 1], &[g, 1, 1]]];
        for [first, second] in lines.into_iter().chain(wholes) {
            let experts = Experts::new(&device, pass, DType::E4M3, &SIZES, SHAPE)?;
            let scales = (factors(&device, first)?, factors(&device, second)?);
            experts.gemm().scales(&scales.0, &scales.1).run_into(&experts.output.view)?;
            // Each has a size of 1 along the axis that is summed, so the index there does not matter.
            let expected = experts.expected(|sum, [group, row, col]| {
                sum * factor(first, [group, row, row]) * factor(second, [group, col, col])
            })?;
            let what = format!("{pass:?} with scales of {first:?} and {second:?}");
            experts.output.assert_holds(&expected, &what);
            if pass == Pass::Wgrad {
                let expected = experts.expected_gradient(|sum, [group, col]| sum * factor(first, [group, 0, col]))?;
                experts.gradient.assert_holds(&expected, &what);
            }
        }
    }
    Ok(())
}

#[test]
fn a_bias_comes_before_the_activation_and_never_reaches_unused_rows() -> Result<()> {
    let device = small_device()?;
    for pass in [Pass::Forward, Pass::Masked, Pass::Dgrad] {
        for shape in [[SIZES.len(), SHAPE[1]], [1, SHAPE[1]]] {
            let experts = Experts::new(&device, pass, DType::BF16, &SIZES, SHAPE)?;
            let bias = factors(&device, &shape)?.reshape(&shape[usize::from(shape[0] == 1)..])?;
            experts.gemm().bias(&bias).activation(Activation::Relu).run_into(&experts.output.view)?;
            let expected = experts.expected(|sum, [group, _, col]| (sum + factor(&shape, [0, group, col])).max(0.0))?;
            experts.output.assert_holds(&expected, &format!("{pass:?} with a bias of {:?}", bias.shape()));
        }
    }
    Ok(())
}

#[test]
fn gradients_are_added_to_what_is_there_also_for_an_empty_group() -> Result<()> {
    let device = small_device()?;
    for dtype in [DType::BF16, DType::E5M2] {
        let experts = Experts::new(&device, Pass::Wgrad, dtype, &SIZES, SHAPE)?;
        experts.gemm().add_to_output(true).run_into(&experts.output.view)?;
        experts.output.assert_holds(&experts.expected(|sum, _| sum + UNTOUCHED)?, "dw");
        experts.gradient.assert_holds(&experts.expected_gradient(|sum, _| sum + UNTOUCHED)?, "the bias's gradient");
    }
    Ok(())
}

#[test]
fn a_new_output_has_zeros_in_its_masked_rows() -> Result<()> {
    let experts = Experts::new(&small_device()?, Pass::Masked, DType::BF16, &SIZES, SHAPE)?;
    let expected =
        experts.expected(|sum, _| sum)?.into_iter().map(|value| if value == UNTOUCHED { 0.0 } else { value });
    assert!(experts.gemm().run::<f32>()?.to_vec()?.into_iter().eq(expected));
    Ok(())
}

#[test]
fn an_epilogues_peak_is_that_of_the_rows_in_use() -> Result<()> {
    let device = small_device()?;
    for pass in [Pass::Forward, Pass::Masked] {
        let experts = Experts::new(&device, pass, DType::BF16, &SIZES, SHAPE)?;
        let (saved, peak) = (Guarded::new(&device, experts.output.view.shape())?, device.zeros::<f32>([1])?);
        experts.gemm().family::<GroupedSaving>((None, &saved.view, &peak)).run_into(&experts.output.view)?;
        let mut sums = experts.expected(|sum, _| sum)?;
        assert_eq!(peak.to_vec()?, [sums.iter().fold(0.0, |peak, sum| sum.abs().max(peak))], "{pass:?}");
        if pass == Pass::Forward {
            sums[SIZES.iter().sum::<i32>() as usize * SHAPE[1]..].fill(UNTOUCHED);
        }
        saved.assert_holds(&sums, "the saved sums");
    }
    Ok(())
}

#[test]
fn the_amax_covers_every_group_and_no_other_row() -> Result<()> {
    let device = Device::best()?;
    let x = device.upload(&[1.0, -4.0, 3.0, 1000.0].map(bf16::from_f32), [4, 1])?;
    let (w, sizes) = (device.upload(&[10.0, 20.0].map(bf16::from_f32), [2, 1, 1])?, device.upload(&[2, 1], [2])?);
    let (c, scale) = (device.upload(&[1f32, 2.0, 3.0, 1e6], [4, 1])?, device.upload(&[0.25f32], [1])?);
    let (y, amax) = (device.zeros::<f32>([4, 1])?, device.zeros::<f32>([1])?);
    let gemm = GroupedGemm::forward(&x, &w, &sizes).alpha(0.5).plus(2.0, &c).output_scale(&scale).amax(&amax);
    let check = GroupedCheck::of(&gemm, &y)?;
    gemm.spare_sms(1).run_into(&y)?;
    assert_eq!((y.to_vec()?, amax.to_vec()?), (vec![1.75, -4.0, 9.0, 0.0], vec![36.0]));
    assert_eq!(check.check(&y)?.amax_passed, Some(true));
    for wrong in [16f32, 37.0] {
        device.stream().copy(device.upload(&[wrong], [1])?.as_any(), amax.as_any())?;
        assert!(!check.check(&y)?.passed, "an amax of {wrong} passed");
    }
    Ok(())
}

#[test]
fn c_leaves_the_bias_gradient_alone_and_excludes_adding_to_the_output() -> Result<()> {
    let device = Device::best()?;
    let (x, sizes) = (device.upload(&[1.0, 2.0].map(bf16::from_f32), [2, 1])?, device.upload(&[2], [1])?);
    let (dw, db) = (device.upload(&[100f32], [1, 1, 1])?, device.upload(&[100f32], [1, 1])?);
    let gemm = GroupedGemm::wgrad(&x, &x, &sizes).alpha(2.0).plus(0.5, &dw).bias_gradient(&db);
    gemm.run_into(&dw)?;
    assert_eq!((dw.to_vec()?, db.to_vec()?), (vec![60.0], vec![3.0]));
    assert_refused!(gemm.add_to_output(true).run_into(&dw), BadArgument, "C cannot be added beside");
    Ok(())
}
