use super::{GemmCheck, GroupedCheck, Report, product};
use crate::device::{Device, Tensor};
use crate::ops::gemm::GroupedGemm;
use crate::{Accumulation, DType, rounding};

pub(super) fn tensor(dtype: DType, values: &[f64], shape: impl AsRef<[usize]>) -> Tensor {
    let bytes = |&value| rounding::round(dtype, value).unwrap().to_le_bytes().into_iter().take(dtype.bytes());
    Device::simulator().upload_bytes(dtype, &values.iter().flat_map(bytes).collect::<Vec<_>>(), shape).unwrap()
}

/// Values spread evenly over -2 to 2.
pub(super) fn noise<const AXES: usize>(dtype: DType, shape: [usize; AXES], mut state: u64) -> Tensor {
    let next = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 40) as f64 / f64::from(1 << 22) - 2.0
    };
    tensor(dtype, &std::iter::repeat_with(next).take(shape.iter().product()).collect::<Vec<_>>(), shape)
}

/// Whether `found` passes as the dot product of `a` and `b`.
fn accepts((input, a, b): (DType, &[f64], &[f64]), output: DType, found: f64) -> bool {
    let (a, b) = (tensor(input, a, [1, a.len()]), tensor(input, b, [b.len(), 1]));
    GemmCheck::new(&a, &b).check(&tensor(output, &[found], [1, 1])).unwrap().passed
}

#[test]
fn the_product_follows_strides() {
    let a = tensor(DType::F16, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0], [2, 3]);
    assert_eq!(product(&a, &a.t()).unwrap(), [14.0, 32.0, 32.0, 77.0]);
    assert!(product(&a, &a).is_err());
}

#[test]
fn one_wrong_element_is_found_and_named() {
    let (a, b) = (noise(DType::BF16, [37, 300], 1), noise(DType::BF16, [41, 300], 2).t());
    let (check, mut values) = (GemmCheck::new(&a, &b), product(&a, &b).unwrap());
    for output in [DType::F32, DType::F16, DType::BF16] {
        let report = check.check(&tensor(output, &values, [37, 41])).unwrap();
        assert!(report.passed && report.checked == 37 * 41, "{report}");
    }
    for wrong in [values[5 * 41 + 40] + 0.02, f64::NAN, f64::INFINITY] {
        values[5 * 41 + 40] = wrong;
        let report = check.check(&tensor(DType::F32, &values, [37, 41])).unwrap();
        let worst = report.worst.unwrap();
        assert_eq!((report.passed, report.failed, worst.row, worst.col), (false, 1, 5, 40));
        assert!(worst.error > worst.bound);
    }
}

#[test]
fn the_output_must_be_rounded_to_nearest() {
    let sum = (DType::BF16, &[256.0, 1.5][..], &[1.0, 1.0][..]);
    assert!(accepts(sum, DType::BF16, 258.0));
    assert!(!accepts(sum, DType::BF16, 256.0));
}

#[test]
fn specials_must_be_where_the_reference_has_them() {
    let (infinity, nan) = (f64::INFINITY, f64::NAN);
    for (a, b, right) in [([infinity, 1.0], [-1.0, 1.0], 1), ([infinity, 1.0], [0.0, 1.0], 2), ([6e4; 2], [1.0; 2], 0)]
    {
        for (index, found) in [infinity, -infinity, nan, 65504.0].into_iter().enumerate() {
            assert_eq!(accepts((DType::F16, &a, &b), DType::F16, found), index == right, "{a:?} {b:?} {found}");
        }
    }
    assert!(accepts((DType::BF16, &[1e30, 1e30], &[1e30, -1e30]), DType::F32, nan), "partial sums can overflow");
    assert!(accepts((DType::F16, &[], &[]), DType::F32, 0.0));
    assert!(!accepts((DType::F16, &[], &[]), DType::F32, 1e-30));
}

#[test]
fn only_fast_sums_may_lose_small_terms_behind_a_large_one() {
    let mut terms = vec![1.0; 4096];
    terms[0] = 128.0;
    let a = tensor(DType::E4M3, &terms, [1, 4096]);
    let all_lost = tensor(DType::F32, &[16384.0], [1, 1]);
    assert!(GemmCheck::new(&a, &a.t()).accumulation(Accumulation::Fast).check(&all_lost).unwrap().passed);
    assert!(!GemmCheck::new(&a, &a.t()).check(&all_lost).unwrap().passed);
}

#[test]
fn the_rms_limit_notices_a_dropped_block() {
    let (a, b) = (noise(DType::E4M3, [20, 4096], 1), noise(DType::E5M2, [4096, 20], 2));
    let result = |k: usize| {
        let values = product(&a.narrow(1, ..k).unwrap(), &b.narrow(0, ..k).unwrap()).unwrap();
        tensor(DType::BF16, &values, [20, 20])
    };
    let check = GemmCheck::new(&a, &b).accumulation(Accumulation::Fast).zero_mean();
    assert!(check.check(&result(4096)).unwrap().passed);
    let report = check.check(&result(4096 - 32)).unwrap();
    assert!(!report.passed && report.failed == 0, "{report}");
}

#[test]
fn the_scale_comes_before_the_epilogue() {
    let (a, b) = (noise(DType::F16, [3, 50], 1), noise(DType::F16, [50, 5], 2));
    let meaning = |sum: f64, row: usize, col: usize| (sum + col as f64).max(0.0) - row as f64;
    let sums = product(&a, &b).unwrap();
    let values: Vec<f64> = (0..15).map(|at| meaning(-0.5 * sums[at], at / 5, at % 5)).collect();
    let d = tensor(DType::F32, &values, [3, 5]);
    assert!(GemmCheck::new(&a, &b).scale(-0.5).epilogue(&meaning, 1e-6).check(&d).unwrap().passed);
    assert!(!GemmCheck::new(&a, &b).scale(0.5).epilogue(&meaning, 1e-6).check(&d).unwrap().passed);
}

#[test]
fn an_epilogue_may_turn_within_the_bound() {
    // The sum is 0, and may be off by about 0.13.
    let (a, b) = (tensor(DType::E4M3, &[4.0, 4.0], [1, 2]), tensor(DType::E4M3, &[4.0, -4.0], [2, 1]));
    for sign in [1.0, -1.0] {
        let meaning = |sum: f64, _, _| sign * (1.0 + (sum - 0.05).powi(2));
        let check = GemmCheck::new(&a, &b).epilogue(&meaning, 0.0);
        let accepts = |found: f64| check.check(&tensor(DType::F32, &[sign * found], [1, 1])).unwrap().passed;
        assert_eq!([0.999_999, 1.000_001, 1.02, 1.1].map(accepts), [false, true, true, false]);
    }
}

#[test]
fn an_exact_check_allows_no_error() {
    let (a, b) = (tensor(DType::E4M3, &[2.0; 64], [1, 64]), tensor(DType::E4M3, &[2.0; 64], [64, 1]));
    let accepts = |check: GemmCheck, found| check.check(&tensor(DType::F32, &[found], [1, 1])).unwrap().passed;
    assert!(accepts(GemmCheck::new(&a, &b), 257.0) && accepts(GemmCheck::new(&a, &b).exact(), 256.0));
    assert!(!accepts(GemmCheck::new(&a, &b).exact(), 256.001));
}

#[test]
fn a_sample_includes_every_corner() {
    let (a, b) = (noise(DType::BF16, [200, 16], 1), noise(DType::BF16, [16, 300], 2));
    let (check, values) = (GemmCheck::new(&a, &b).budget(128 * 100), product(&a, &b).unwrap());
    let report = check.check(&tensor(DType::F32, &values, [200, 300])).unwrap();
    assert_eq!((report.passed, report.checked, report.total), (true, 100, 60_000));
    for corner in [0, 299, 199 * 300, 200 * 300 - 1] {
        let mut values = values.clone();
        values[corner] += 1.0;
        assert_eq!(check.check(&tensor(DType::F32, &values, [200, 300])).unwrap().failed, 1);
    }
}

/// The group, row and column of the one element that a check found wrong.
#[track_caller]
fn the_wrong_one(report: Report) -> [usize; 3] {
    assert_eq!((report.passed, report.failed), (false, 1), "{report}");
    report.worst.map(|worst| [worst.batch, worst.row, worst.col]).unwrap()
}

#[test]
fn a_wrong_element_of_a_group_and_a_spare_row_that_is_not_zero_are_found() {
    let x = tensor(DType::BF16, &[1.0, 2.0, 3.0, f64::NAN], [4, 1]);
    let w = tensor(DType::BF16, &[10.0, 20.0, 30.0], [3, 1, 1]);
    let sizes = x.device().upload(&[1, 0, 2], [3]).unwrap();
    let y = |values: [f64; 4]| tensor(DType::F32, &values, [4, 1]);
    let check = GroupedCheck::of(&GroupedGemm::forward(&x, &w, &sizes), &y([0.0; 4])).unwrap();
    let report = check.check(&y([10.0, 60.0, 90.0, 0.0])).unwrap();
    assert!(report.passed && (report.checked, report.total) == (4, 4), "{report}");
    assert_eq!(the_wrong_one(check.check(&y([10.0, 60.0, 90.01, 0.0])).unwrap()), [2, 2, 0]);
    assert_eq!(the_wrong_one(check.check(&y([10.0, 40.0, 90.0, 0.0])).unwrap()), [2, 1, 0]);
    for spare in [1e-30, f64::NAN] {
        assert_eq!(the_wrong_one(check.check(&y([10.0, 60.0, 90.0, spare])).unwrap()), [3, 3, 0]);
    }
    assert!(check.check(&tensor(DType::F32, &[10.0, 60.0, 90.0], [3, 1])).is_err());
}

#[test]
fn only_the_rows_within_a_mask_are_judged() {
    let stack = |dtype, values: &[f64]| tensor(dtype, values, [2, values.len() / 2, 1]);
    let (x, w) = (stack(DType::F16, &[1.0, 2.0, 3.0, 4.0]), stack(DType::F16, &[10.0, 20.0]));
    let (sizes, y) = (x.device().upload(&[1, 2], [2]).unwrap(), stack(DType::F32, &[10.0, f64::NAN, 60.0, 80.0]));
    let check = GroupedCheck::of(&GroupedGemm::masked(&x, &w, &sizes), &y).unwrap();
    assert!(check.check(&y).unwrap().passed);
    assert_eq!(the_wrong_one(check.check(&stack(DType::F32, &[10.0, 20.0, 60.0, 0.0])).unwrap()), [1, 1, 0]);
}

#[test]
fn a_wrong_gradient_of_a_weight_or_a_bias_is_found() {
    let x = tensor(DType::BF16, &[1.0, 2.0, 3.0, f64::NAN], [4, 1]);
    let sizes = x.device().upload(&[2, 0, 1], [3]).unwrap();
    let verdict = |dw: [f64; 3], db: [f64; 3]| {
        let dw = tensor(DType::F32, &dw, [3, 1, 1]);
        let db = tensor(DType::F32, &db, [3, 1]).typed().unwrap();
        GroupedCheck::of(&GroupedGemm::wgrad(&x, &x, &sizes).bias_gradient(&db), &dw).unwrap().check(&dw).unwrap()
    };
    let (dw, db) = ([5.0, 0.0, 9.0], [3.0, 0.0, 3.0]);
    assert!(verdict(dw, db).passed);
    assert_eq!(the_wrong_one(verdict([5.0, 1e-30, 9.0], db)), [1, 0, 0]);
    assert_eq!(the_wrong_one(verdict(dw, [3.0, 0.0, 3.00001])), [2, 0, 1]);
    assert_eq!(the_wrong_one(verdict(dw, [3.0, f64::NAN, 3.0])), [1, 0, 1]);
}
