//! Products whose parts a second kernel adds up.

use tilewright::reference::GemmCheck;
use tilewright::{DType, Device, Error, Gemm, Result, Tensor, bf16};

/// Small integers, so that every sum is exact.
fn integers(device: &Device, shape: [usize; 2], seed: usize) -> Result<Tensor<bf16>> {
    let value = |index: usize| bf16::from_f32(((index * 7 + index / 11 + seed) % 5) as f32 - 2.0);
    device.upload(&(0..shape[0] * shape[1]).map(value).collect::<Vec<_>>(), shape)
}

#[test]
fn many_parts_give_the_exact_sum_in_every_type_and_layout_of_the_output() -> Result<()> {
    let device = Device::best()?;
    let types = [DType::F32, DType::F16, DType::BF16, DType::E4M3, DType::E5M2];
    for (index, dtype) in types.into_iter().enumerate() {
        // K ends inside the last part, and the columns are no whole number of vectors.
        let ([m, n, k], parts) = ([3 + 17 * index, 9 + index, 64 * 45 - 8 * index], [12, 16, 45, 1000, 23][index]);
        let (a, b) = (integers(&device, [m, k], 1)?, integers(&device, [n, k], 2)?.t());
        let whole = device.upload_bytes(dtype, &vec![0xFF; (m + 1) * (n + 1) * dtype.bytes()], [m + 1, n + 1])?;
        let d = if index % 2 == 0 {
            whole.as_strided([m, n], [n + 1, 1], 0)?
        } else {
            whole.as_strided([m, n], [1, m + 1], 0)?
        };
        let scales = [device.upload(&[0.5f32], [1])?, device.upload(&[0.25f32], [1])?];
        let gemm =
            Gemm::new(&a, &b).scales(&scales[0], &scales[1]).split(parts).swap_operands(index > 2).portable(index == 2);
        let plan = gemm.plan(&d)?;
        assert!((12..=parts).contains(&plan.split()) && plan.notes().concat().contains("second kernel"), "{plan:?}");
        gemm.launch(&plan, &d)?;
        let report = GemmCheck::of(&gemm)?.exact().check(&d)?;
        assert!(report.passed, "{dtype}: {report}");
        assert_eq!(whole.to_f64()?.iter().filter(|value| value.is_nan()).count(), m + n + 1, "{dtype}");
    }
    Ok(())
}

#[test]
fn options_keep_the_parts_in_one_kernel_and_are_refused_by_a_plan_with_two() -> Result<()> {
    let device = Device::best()?;
    let (a, b) = (integers(&device, [8, 1024], 1)?, integers(&device, [8, 1024], 2)?.t());
    let (plain, d) = (Gemm::new(&a, &b).split(16), device.zeros::<f32>([8, 8])?);
    let doubled = plain.alpha(2.0);
    assert!(matches!(doubled.launch(&plain.plan(&d)?, &d), Err(Error::WrongPlan { .. })));
    let plan = doubled.plan(&d)?;
    assert!(plan.split() == 16 && !plan.notes().concat().contains("second kernel"), "{plan:?}");
    doubled.launch(&plan, &d)?;
    assert!(GemmCheck::of(&doubled)?.exact().check(&d)?.passed);
    Ok(())
}

#[test]
fn explain_names_a_slower_store_only_where_the_plan_has_one() -> Result<()> {
    let device = Device::best()?;
    let (a, b) = (integers(&device, [8, 4096], 1)?, integers(&device, [9, 4096], 2)?.t());
    // Its rows start on no multiple of 16 bytes.
    let d = device.zeros::<f32>([8, 9])?;
    let is_slower = |notes: &[String]| notes.concat().contains("which is slower");
    let plain = Gemm::new(&a, &b).swap_operands(false);
    for (gemm, expected) in [(plain.split(1), true), (plain.split(1).portable(true), false), (plain.split(16), false)] {
        let (plan, explanation) = (gemm.plan(&d)?, gemm.explain(&d)?);
        let expected = expected && !plan.variant().tile.is_portable();
        assert_eq!([is_slower(&plan.notes()), is_slower(&explanation.notes)], [expected; 2], "{explanation:?}");
        for candidate in &explanation.candidates {
            let has_one_store = candidate.variant.tile.is_portable() || candidate.reason.contains("second kernel");
            assert_eq!(candidate.reason.contains("without TMA"), !has_one_store, "{}", candidate.reason);
        }
    }
    Ok(())
}
