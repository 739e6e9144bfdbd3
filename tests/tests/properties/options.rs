//! Batches and options, on products whose answers are known without the reference.

use tilewright::reference::{GemmCheck, product};
use tilewright::{
    Accumulation, Activation, DType, Device, Float, Gemm, GemmVariant, Result, Tensor, bf16, e4m3, e5m2, f16,
    gemm_variants,
};
use tilewright_tests::families::{Gated, Saving};

use crate::fixtures::{assert_exact, assert_refused, filled, integers, matrix};

#[track_caller]
fn assert_values<T>(d: &Tensor<T>, expected: impl Fn(usize, usize) -> usize) {
    let cols = d.shape()[d.shape().len() - 1];
    for (index, found) in d.to_f64().unwrap().into_iter().enumerate() {
        assert_eq!(found, expected(index / cols, index % cols) as f64, "row {}, column {}", index / cols, index % cols);
    }
}

/// A and a K-major B, full of ones.
fn ones<T: Float>(device: &Device, [m, n, k]: [usize; 3]) -> (Tensor<T>, Tensor<T>) {
    (filled(device, [m, k], 1.0), filled(device, [n, k], 1.0).t())
}

#[test]
fn a_batch_may_share_an_operand_in_each_way() -> Result<()> {
    let device = Device::best()?;
    let (one, b) = (filled::<bf16>(&device, [32, 32], 1.0), filled::<bf16>(&device, [32; 3], 1.0));
    for a in [one.as_strided([32; 3], [0, 32, 1], 0)?, one.reshape([1, 32, 32])?, one] {
        let d = Gemm::new(&a, &b).run::<f32>()?;
        assert_eq!((d.shape(), Gemm::new(&a, &b).plan(&d)?.workspace_bytes()), (&[32; 3][..], 0));
        assert_values(&d, |_, _| 32);
    }
    Ok(())
}

#[test]
fn each_product_of_a_batch_has_its_own_matrices() -> Result<()> {
    let device = Device::best()?;
    let (a, b) = (integers::<f16>(&device, [3, 20, 24], 0), integers::<f16>(&device, [3, 24, 16], 1));
    let d = Gemm::new(&a, &b).run::<f32>()?;
    for plane in 0..3 {
        let (a, b) = (a.narrow(0, plane..=plane)?.reshape([20, 24])?, b.narrow(0, plane..=plane)?.reshape([24, 16])?);
        assert_eq!(d.narrow(0, plane..=plane)?.to_f64()?, product(&a, &b)?);
    }
    assert_eq!(d.to_f64()?, product(&a, &b)?);
    assert_eq!(Gemm::new(&a.narrow(0, ..0)?, &b.narrow(0, ..1)?).run::<f32>()?.shape(), [0, 20, 16]);
    Ok(())
}

#[test]
fn a_batch_with_an_unaligned_stride_is_copied() -> Result<()> {
    let device = Device::best()?;
    let a = integers::<bf16>(&device, [3, 259], 0).as_strided([3, 16, 16], [259, 16, 1], 0)?;
    let (b, d) = (integers::<bf16>(&device, [16, 16], 1), device.empty(DType::F32, [3, 16, 16])?);
    let plan = Gemm::new(&a, &b).plan(&d)?;
    assert!(plan.notes().concat().contains("batch stride is not a multiple of 16 bytes"), "{:?}", plan.notes());
    Gemm::new(&a, &b).launch(&plan, &d)?;
    assert_exact(&a, &b, &d);

    let shared = a.as_strided([3, 16, 16], [0, 16, 1], 1)?;
    assert_refused!(Gemm::new(&a, &b).launch(&Gemm::new(&shared, &b).plan(&d)?, &d), WrongPlan, "one copy of A");
    Ok(())
}

#[test]
fn eight_bit_operands_may_have_any_layout() -> Result<()> {
    let device = Device::best()?;
    let [a, b] = [0, 1].map(|seed| integers::<e4m3>(&device, [2, 48, 48], seed));
    for (a, b) in [(&a, &b), (&a.t(), &b), (&a, &b.t()), (&a.t(), &b.t())] {
        assert_exact(a, b, &Gemm::new(a, b).run::<f32>()?);
    }
    Ok(())
}

#[test]
fn the_steps_come_in_the_stated_order() -> Result<()> {
    let device = Device::best()?;
    let (a, b) = ones::<bf16>(&device, [24, 24, 8]);
    let bias = matrix::<bf16>(&device, [24], |_, col| col as f32);
    let c = matrix::<f16>(&device, [24, 24], |row, _| row as f32);
    let (scale, amax) = (filled(&device, [1, 1], 3.0), device.zeros([1])?);
    let gemm = Gemm::new(&a, &b).alpha(2.0).bias(&bias).plus(-2.0, &c).activation(Activation::Relu);
    for swap in [false, true] {
        let d = gemm.output_scale(&scale).amax(&amax).swap_operands(swap).run::<f32>()?;
        assert_values(&d, |row, col| 3 * (16 + col).saturating_sub(2 * row));
        assert_eq!(amax.to_vec()?, [16.0 + 23.0]);
    }
    Ok(())
}

#[test]
fn c_may_be_the_output_and_is_not_read_when_beta_is_zero() -> Result<()> {
    let device = Device::best()?;
    let ((a, b), d) = (ones::<f16>(&device, [70, 40, 512]), filled::<f32>(&device, [70, 40], f32::NAN));
    Gemm::new(&a, &b).plus(0.0, &d).run_into(&d)?;
    for split in [1, 3] {
        Gemm::new(&a, &b).plus(2.0, &d).split(split).run_into(&d)?;
    }
    assert_values(&d, |_, _| 7 * 512);
    Ok(())
}

#[test]
fn scales_of_rows_and_columns_each_apply_once() -> Result<()> {
    let device = Device::best()?;
    let (a, b) = ones::<e4m3>(&device, [256, 128, 128]);
    let rows = matrix(&device, [256, 1], |row, _| (2 << (row / 128)) as f32);
    let cols = matrix(&device, [1, 128], |_, col| (1 << (col / 64)) as f32);
    assert_values(&Gemm::new(&a, &b).scales(&rows, &cols).run::<f32>()?, |row, col| 256 << (row / 128 + col / 64));
    Ok(())
}

/// The simulator stops a read beyond the end of an allocation.
#[test]
fn row_scales_are_not_read_beyond_a_partial_tile() -> Result<()> {
    let device = Device::best()?;
    let (a, b) = ones::<e4m3>(&device, [160, 16, 32]);
    let (rows, one) = (matrix(&device, [160, 1], |row, _| row as f32 + 1.0), filled(&device, [1, 1], 1.0));
    for (accumulation, swap) in [(Accumulation::Fast, false), (Accumulation::Promoted, true)] {
        let gemm = Gemm::new(&a, &b).scales(&rows, &one).accumulation(accumulation).swap_operands(swap);
        assert_values(&gemm.run::<f32>()?, |row, _| 32 * (row + 1));
    }
    Ok(())
}

#[test]
fn a_scale_is_read_with_its_strides_and_never_along_the_wrong_axis() -> Result<()> {
    let device = Device::best()?;
    let (a, b) = ones::<e4m3>(&device, [16, 16, 32]);
    let table = matrix::<f32>(&device, [16, 16], |row, col| (row + 100 * col) as f32);
    let (rows, one) = (table.narrow(1, 1..2)?, filled(&device, [1, 1], 1.0));
    let run = |scale_a: &Tensor<f32>, scale_b: &Tensor<f32>| Gemm::new(&a, &b).scales(scale_a, scale_b).run::<f32>();
    assert_values(&run(&rows, &one)?, |row, _| 32 * (row + 100));
    assert_values(&run(&one, &rows.t())?, |_, col| 32 * (col + 100));
    assert_refused!(run(&rows.t(), &one), BadArgument, "the scale of A has shape [1, 16]", "[M, 1]");
    assert_refused!(run(&one, &rows), BadArgument, "the scale of B has shape [16, 1]", "[1, N]");
    assert_refused!(run(&one, &table.as_strided([16], [1], 0)?), BadArgument, "the scale of B has shape [16]");
    assert_refused!(run(&rows.narrow(0, ..8)?, &one), BadArgument, "the scale of A", "does not broadcast");
    Ok(())
}

#[test]
fn an_eight_bit_output_is_scaled_and_saturates() -> Result<()> {
    let device = Device::best()?;
    let ((a, b), amax) = (ones::<e4m3>(&device, [16; 3]), device.zeros([1])?);
    let [half, hundred] = [0.5, 100.0].map(|scale| filled(&device, [1, 1], scale));
    assert_values(&Gemm::new(&a, &b).output_scale(&half).run::<e4m3>()?, |_, _| 8);
    assert_values(&Gemm::new(&a, &b).output_scale(&hundred).amax(&amax).run::<e4m3>()?, |_, _| 448);
    assert_values(&Gemm::new(&a, &b).output_scale(&hundred).run::<e5m2>()?, |_, _| 1536);
    assert_eq!(amax.to_vec()?, [16.0]);
    Ok(())
}

#[test]
fn an_amax_only_rises_and_keeps_a_nan() -> Result<()> {
    let device = Device::best()?;
    let ((a, b), amax) = (ones::<bf16>(&device, [5, 7, 16]), filled(&device, [1, 1], 20.0));
    let gemm = Gemm::new(&a, &b).amax(&amax);
    for (alpha, expected) in [(1.0, 20.0), (-2.0, 32.0)] {
        gemm.alpha(alpha).run::<f32>()?;
        assert_eq!(amax.to_vec()?, [expected]);
    }
    gemm.bias(&matrix::<f32>(&device, [1, 7], |_, col| if col == 6 { f32::NAN } else { 0.0 })).run::<f32>()?;
    assert!(amax.to_vec()?[0].is_nan());
    Ok(())
}

#[test]
fn the_check_notices_a_missing_step_a_wrong_amax_and_one_wrong_matrix() -> Result<()> {
    let device = Device::best()?;
    let (a, b) = (integers::<bf16>(&device, [3, 9, 16], 0), integers::<bf16>(&device, [16, 8], 1));
    let (bias, amax) = (integers::<f32>(&device, [1, 8], 2), device.zeros([1])?);
    let gemm = Gemm::new(&a, &b).activation(Activation::Gelu).bias(&bias).amax(&amax);
    let (check, d) = (GemmCheck::of(&gemm)?, gemm.run::<f32>()?);
    assert!(check.check(&d)?.passed);
    assert!(check.check(&Gemm::new(&a, &b).activation(Activation::Gelu).run::<f32>()?)?.failed > 0);
    assert!(check.check(&Gemm::new(&a, &b).activation(Activation::Silu).bias(&bias).run::<f32>()?)?.failed > 0);

    let peak = amax.to_vec()?[0];
    for wrong in [0.999 * peak, 1.001 * peak, f32::NAN] {
        amax.write(&[wrong])?;
        let report = check.check(&d)?;
        assert_eq!((report.passed, report.failed, report.amax_passed), (false, 0, Some(false)));
    }
    d.as_strided([1], [1], 2 * 72 + 8 + 5)?.write(&[1e3])?;
    assert_eq!(check.check(&d)?.worst.map(|worst| [worst.batch, worst.row, worst.col]), Some([2, 1, 5]));
    Ok(())
}

#[test]
fn a_product_may_take_the_rounded_output_of_another() -> Result<()> {
    let device = Device::best()?;
    let ((q, k), v) = (ones::<bf16>(&device, [64, 64, 128]), filled::<bf16>(&device, [64, 128], 1.0));
    assert_values(&Gemm::new(&Gemm::new(&q, &k).run::<bf16>()?, &v).run::<f32>()?, |_, _| 8192);
    Ok(())
}

#[test]
fn options_and_batches_that_do_not_fit_are_refused() -> Result<()> {
    let device = Device::best()?;
    let ((a, b), d) = (ones::<bf16>(&device, [8, 6, 16]), device.zeros::<f32>([8, 6])?);
    let (gemm, by_rows, peak) = (Gemm::new(&a, &b), device.zeros::<f32>([8])?, device.zeros::<f32>([1])?);
    assert_refused!(gemm.bias(&by_rows).run_into(&d), BadArgument, "the bias has shape [8]", "[8, 1]");
    assert_refused!(gemm.plus(1.0, &device.zeros::<e4m3>([8, 6])?).run_into(&d), BadArgument, "C holds e4m3");
    assert_refused!(gemm.plus(1.0, &d.narrow(0, ..1)?).run_into(&d), Overlap, "D is written", "overlap C");
    assert_refused!(gemm.amax(&peak).output_scale(&peak).run_into(&d), Overlap, "the amax", "the output scale");
    assert_refused!(gemm.amax(&by_rows).run_into(&d), BadArgument, "the amax", "single value");
    assert_refused!(gemm.alpha(2.0).family::<Saving>((None, &d, &peak)).run::<f32>(), BadArgument, "alpha", "its own");
    assert_refused!(gemm.family::<Gated>((&by_rows,)).run::<f32>(), BadArgument, "argument 1", "does not broadcast");

    let (two, three) = (integers::<bf16>(&device, [2, 8, 8], 0), integers::<bf16>(&device, [3, 8, 8], 0));
    assert_refused!(Gemm::new(&two, &three).run::<f32>(), BadArgument, "B has shape [3, 8, 8]", "the batch is 2");
    let one = device.zeros::<f32>([8, 8])?;
    assert_refused!(Gemm::new(&two, &two).run_into(&one), BadArgument, "A has shape [2, 8, 8]", "the batch is 1");
    let repeated = one.as_strided([2, 8, 8], [0, 8, 1], 0)?;
    assert_refused!(Gemm::new(&two, &two).run_into(&repeated), BadArgument, "share an address");
    Ok(())
}

#[test]
fn a_tile_with_no_room_for_options_is_never_given_any() -> Result<()> {
    let device = Device::best()?;
    let full = gemm_variants().iter().find(|it| it.inputs.0 == DType::BF16 && !it.tile.has_room_to_fuse()).unwrap();
    let ((a, b), d) = (ones::<bf16>(&device, [16; 3]), device.zeros::<f32>([16, 16])?);
    let (gemm, plan) = (Gemm::new(&a, &b).alpha(2.0), Gemm::new(&a, &b).variant(full.name).plan(&d)?);
    assert_refused!(gemm.variant(full.name).run_into(&d), NoVariant, full.name, "no registers left");
    assert_refused!(gemm.launch(&plan, &d), WrongPlan, full.name, "no registers left");
    Ok(())
}

#[test]
fn every_large_tile_adds_a_bf16_matrix_whether_or_not_its_pairs_are_aligned() -> Result<()> {
    let device = crate::fixtures::small_device()?;
    let suits =
        |variant: &&tilewright::GemmVariant| variant.tile.fuses_in_registers() && variant.inputs.0 == DType::BF16;
    for variant in gemm_variants().iter().filter(suits) {
        // The first column of C, its columns, and whether it is D.
        for (first, cols, is_in_place) in
            [(0, 328, false), (2, 74, false), (8, 200, true), (1, 74, false), (0, 73, false)]
        {
            let (a, b) = ones::<bf16>(&device, [150, cols, 8]);
            let value = |row: usize, col: usize| (7 * row + 3 * col) % 101;
            let c = matrix::<bf16>(&device, [2, 150, 328], |row, col| value(row, col) as f32);
            let c = c.narrow(2, first..first + cols)?;
            let d = if is_in_place { c.clone() } else { device.zeros([2, 150, cols])? };
            Gemm::new(&a, &b).plus(2.0, &c).variant(variant.name).swap_operands(false).run_into(&d)?;
            assert_values(&d, |row, col| 8 + 2 * value(row, first + col));
        }
    }
    assert!(gemm_variants().iter().filter(suits).count() >= 2);
    Ok(())
}

#[test]
fn factors_that_cancel_neither_overflow_nor_underflow() -> Result<()> {
    let device = Device::best()?;
    let ([m, n], huge) = ([130, 136], 2f32.powi(122));
    let (a, b) = ones::<e4m3>(&device, [m, n, 256]);
    let suits = |variant: &&tilewright::GemmVariant| {
        variant.inputs == (DType::E4M3, DType::E4M3) && variant.tile.has_room_to_fuse() && variant.compiled.is_some()
    };
    // One scales its sums in its registers, and the other on their way out.
    let variants =
        [true, false].map(|it| gemm_variants().iter().filter(suits).find(|v| v.tile.fuses_in_registers() == it));
    for (variant, swap) in variants.into_iter().flat_map(|it| [false, true].map(|swap| (it.unwrap(), swap))) {
        for (shapes, [of_a, of_b, alpha]) in [
            ([[m, 1], [1, n]], [huge, 1.0 / huge, 1.0]),
            ([[m, 1], [1, n]], [1.0 / huge, huge, 1.0]),
            ([[1, 1], [1, n]], [huge, 1.0 / huge, 1.0]),
            ([[1, 1], [1, 1]], [huge, 1.0, 1.0 / huge]),
            ([[m, 1], [1, 1]], [1.0 / huge, 1.0, huge]),
        ] {
            let (of_a, of_b) = (filled::<f32>(&device, shapes[0], of_a), filled::<f32>(&device, shapes[1], of_b));
            let gemm = Gemm::new(&a, &b).variant(variant.name).accumulation(variant.accumulation).swap_operands(swap);
            assert_values(&gemm.scales(&of_a, &of_b).alpha(alpha).run::<f32>()?, |_, _| 256);
        }
    }
    Ok(())
}

/// TMA's own addition flushes subnormals, so it may serve only where that makes no difference.
#[test]
fn adding_in_place_has_the_bits_of_an_ordinary_addition() -> Result<()> {
    let (device, side) = (Device::best()?, 128);
    let is_large = |it: &&GemmVariant| (it.tile.rows, it.tile.cols, it.inputs.0) == (128, 128, DType::BF16);
    let variant = gemm_variants().iter().filter(is_large).find(|it| !it.tile.is_portable()).unwrap();
    let old = |col: usize| [1e-40, -3e-39, 0.3, -1.5 * f32::MIN_POSITIVE][col % 4];
    // Each warp has 16 rows, whose sums are ordinary, zero, subnormal, or just normal.
    let sum = |row: usize| [1.25, 0.0, f32::MIN_POSITIVE / 8.0, f32::MIN_POSITIVE][row / 16 % 4];
    let a = matrix::<bf16>(&device, [side, 8], |row, col| if col == 0 { sum(row) * 1024.0 } else { 0.0 });
    let (b, d) = (filled::<bf16>(&device, [side, 8], 1.0).t(), matrix::<f32>(&device, [side; 2], |_, col| old(col)));
    Gemm::new(&a, &b).alpha(1.0 / 1024.0).plus(1.0, &d).variant(variant.name).run_into(&d)?;
    assert_eq!(d.to_vec()?, (0..side * side).map(|at| old(at % side) + sum(at / side)).collect::<Vec<_>>());
    Ok(())
}
