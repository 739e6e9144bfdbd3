//! The selector's own choice, on products that are easy to get wrong.

use tilewright::reference::GemmCheck;
use tilewright::{DType, Device, Gemm, Result, bf16, e4m3, e5m2, f16};
use tilewright_tests::families::Saving;

use crate::fixtures::{assert_exact, filled, integers, matrix};

#[test]
fn every_layout_of_every_matrix_gives_the_same_product() -> Result<()> {
    let device = Device::best()?;
    for layouts in 0..8 {
        let lay = |bit: u32, [rows, cols]: [usize; 2]| match layouts >> bit & 1 {
            0 => integers::<f16>(&device, [rows, cols], bit as usize),
            _ => integers::<f16>(&device, [cols, rows], bit as usize).t(),
        };
        let (a, b, d) = (lay(0, [72, 200]), lay(1, [200, 136]), lay(2, [72, 136]));
        let plan = Gemm::new(&a, &b).plan(&d)?;
        Gemm::new(&a, &b).launch(&plan, &d)?;
        assert_exact(&a, &b, &d);
        // Nothing is copied or stored slowly. Where the kernel sees a column-major D, it stores it transposed.
        let notes = plan.notes();
        assert!(plan.workspace_bytes() == 0 && notes.len() <= 1, "{notes:?}");
        assert!(layouts >> 2 == notes.len() as u32 || plan.variant().tile.stores_transposed());
        assert!(notes.iter().all(|note| note.starts_with("the operands are swapped")), "{notes:?}");
    }
    Ok(())
}

#[test]
fn mixed_types_keep_their_sides_in_a_transposed_product() -> Result<()> {
    let device = Device::best()?;
    let (a, b) = (integers::<e4m3>(&device, [48, 64], 0), integers::<e5m2>(&device, [80, 64], 1).t());
    let d = filled::<f32>(&device, [80, 48], f32::NAN).t();
    assert_eq!(Gemm::new(&a, &b).plan(&d)?.variant().inputs, (DType::E5M2, DType::E4M3));
    Gemm::new(&a, &b).run_into(&d)?;
    assert_exact(&a, &b, &d);
    Ok(())
}

#[test]
fn a_plan_says_what_it_copies_and_why() -> Result<()> {
    let device = Device::best()?;
    let (a, b) = (integers::<e4m3>(&device, [40, 50], 0), integers::<e4m3>(&device, [50, 33], 1));
    let d = filled::<bf16>(&device, [40, 33], f32::NAN);
    let plan = Gemm::new(&a, &b).swap_operands(false).plan(&d)?;
    let notes = plan.notes();
    assert!(notes[0].starts_with("A is first copied") && notes[0].contains("multiple of 16 bytes"), "{notes:?}");
    assert!(notes[1].starts_with("B is first copied") && notes[1].contains("columns are not contiguous"), "{notes:?}");
    assert!(notes[2].starts_with("D is stored without TMA"), "{notes:?}");
    assert!(plan.workspace_bytes() >= (40 + 33) * 50);
    Gemm::new(&a, &b).launch(&plan, &d)?;
    assert_exact(&a, &b, &d);
    Ok(())
}

#[test]
fn an_empty_sum_is_zero_and_an_empty_output_is_fine() -> Result<()> {
    let device = Device::best()?;
    for [m, n, k] in [[5, 8, 0], [0, 8, 3], [5, 0, 3], [0, 0, 0]] {
        let d = filled::<f32>(&device, [m, n], f32::NAN);
        Gemm::new(&filled::<bf16>(&device, [m, k], 1.0), &filled::<bf16>(&device, [k, n], 1.0)).run_into(&d)?;
        assert_eq!(d.to_vec()?, vec![0.0; m * n]);
    }
    Ok(())
}

#[test]
fn half_of_a_wider_matrix_keeps_its_stride() -> Result<()> {
    let device = Device::best()?;
    let left = matrix::<f16>(&device, [16, 32], |row, col| (32 * row + col) as f32).narrow(1, ..16)?;
    let identity = matrix::<f16>(&device, [16, 16], |row, col| f32::from(row == col));
    assert_eq!(Gemm::new(&left, &identity).run::<f32>()?.to_f64()?, left.to_f64()?);
    Ok(())
}

#[test]
fn a_broadcast_value_stands_for_a_whole_matrix() -> Result<()> {
    let device = Device::best()?;
    let ones = filled::<bf16>(&device, [1, 1], 1.0).as_strided([32, 32], [0, 0], 0)?;
    assert_eq!(Gemm::new(&ones, &ones).run::<f32>()?.to_vec()?, [32.0; 1024]);
    Ok(())
}

#[test]
fn each_scale_applies_once() -> Result<()> {
    let device = Device::best()?;
    let (a, b) = (filled::<e4m3>(&device, [16, 32], 1.0), filled::<e4m3>(&device, [32, 32], 1.0));
    let [two, three] = [2.0, 3.0].map(|scale| filled(&device, [1, 1], scale));
    assert_eq!(Gemm::new(&a, &b).scales(&two, &three).run::<f32>()?.to_vec()?, [192.0; 512]);
    Ok(())
}

#[test]
fn an_output_may_lie_beside_its_input_in_one_matrix() -> Result<()> {
    let device = Device::best()?;
    let (both, b) = (integers::<bf16>(&device, [70, 96], 0), integers::<bf16>(&device, [32, 64], 1));
    let (a, d) = (both.narrow(1, ..32)?, both.narrow(1, 32..)?);
    let before = a.to_bytes()?;
    Gemm::new(&a, &b).run_into(&d)?;
    assert_eq!(a.to_bytes()?, before);
    assert_exact(&a, &b, &d);
    Ok(())
}

#[test]
fn promoted_sums_do_not_lose_accuracy_as_k_grows() -> Result<()> {
    let device = Device::best()?;
    for k in [256, 16_384] {
        let positive = |shape, seed| -> Result<_> {
            let values = device.random(DType::F32, shape, seed)?.to_f64()?;
            Ok(matrix::<e4m3>(&device, shape, |row, col| values[row * k + col].abs() as f32))
        };
        let (a, b) = (positive([16, k], 1)?, positive([16, k], 2)?.t());
        let report = GemmCheck::new(&a, &b).check(&Gemm::new(&a, &b).run::<f32>()?)?;
        assert!(report.passed && report.rms_relative_error <= 1e-3, "K = {k}: {report}");
    }
    Ok(())
}

#[test]
fn an_epilogue_saves_its_sums_and_their_peak() -> Result<()> {
    let device = Device::best()?;
    let (a, b) = (integers::<bf16>(&device, [150, 40], 0), integers::<bf16>(&device, [40, 141], 1));
    let (saved, peak) = (filled::<f32>(&device, [150, 141], f32::NAN), device.zeros::<f32>([1])?);
    let d = Gemm::new(&a, &b).family::<Saving>((None, &saved, &peak)).run::<f32>()?;
    assert_exact(&a, &b, &saved);
    let sums = saved.to_vec()?;
    assert_eq!(peak.to_vec()?, [sums.iter().fold(0.0, |peak, sum| sum.abs().max(peak))]);
    assert_eq!(d.to_vec()?, sums.iter().map(|sum| sum.max(0.0)).collect::<Vec<_>>());
    Ok(())
}

/// On a GPU the last row is past 2^31 elements and 2^32 bytes. The simulator is spared the 4 GiB.
#[test]
fn rows_may_lie_far_apart() -> Result<()> {
    let device = Device::best()?;
    let pitch = if device.description().is_simulated { 1 << 20 } else { 1 << 30 };
    let memory = device.empty(DType::BF16, [2 * pitch + 4096])?.typed::<bf16>()?;
    for unaligned in [0, 1] {
        let rows = |cols, offset| memory.as_strided([3, cols], [pitch + unaligned, 1], offset);
        let (a, d) = (rows(24, 0)?, rows(16, 64)?);
        let (dense_a, b) = (integers::<bf16>(&device, [3, 24], unaligned), integers::<bf16>(&device, [24, 16], 1));
        a.write(&dense_a.to_vec()?)?;
        d.write(&[bf16::from_f32(f32::NAN); 48])?;
        Gemm::new(&a, &b).run_into(&d)?;
        assert_exact(&dense_a, &b, &device.upload(&d.to_vec()?, [3, 16])?);
    }
    Ok(())
}
