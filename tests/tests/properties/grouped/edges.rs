//! Inputs on which other grouped products have hung, crashed, refused or made NaN.

use tilewright::{DType, Device, GroupedGemm, Result, Tensor, rounding};

use super::experts::painted;
use crate::fixtures::{is_full_size, small_device};

fn repeated(dtype: DType, value: f64, count: usize) -> Vec<u8> {
    rounding::round(dtype, value).unwrap().to_le_bytes()[..dtype.bytes()].repeat(count)
}

fn filled(device: &Device, dtype: DType, shape: &[usize], value: f64) -> Result<Tensor> {
    device.upload_bytes(dtype, &repeated(dtype, value, shape.iter().product()), shape)
}

/// Runs a product into NaN.
fn run(gemm: GroupedGemm<'_>, device: &Device, shape: &[usize]) -> Result<Tensor> {
    let output = filled(device, DType::BF16, shape, f64::NAN)?;
    gemm.run_into(&output)?;
    Ok(output)
}

#[track_caller]
fn assert_all(tensor: &Tensor, value: f64) {
    let expected = repeated(tensor.dtype(), value, tensor.len());
    assert!(tensor.to_bytes().unwrap() == expected, "not all of {:?} is {value}", tensor.shape());
}

/// Asserts that each group's gradient of ones is its size.
#[track_caller]
fn assert_counts(dw: &Tensor, sizes: &[i32]) {
    for (group, &size) in sizes.iter().enumerate() {
        assert_all(&dw.narrow(0, group..=group).unwrap(), size.into());
    }
}

#[test]
fn an_empty_expert_gets_a_zero_gradient_wherever_it_is() -> Result<()> {
    let device = small_device()?;
    let (x, w) = (filled(&device, DType::BF16, &[32, 16], 1.0)?, filled(&device, DType::BF16, &[3, 16, 16], 1.0)?);
    for given in [[16, 0, 16], [0, 16, 16], [16, 16, 0]] {
        let sizes = device.upload(&given, [3])?;
        assert_all(&run(GroupedGemm::forward(&x, &w, &sizes), &device, &[32, 16])?, 16.0);
        assert_all(&run(GroupedGemm::dgrad(&x, &w, &sizes), &device, &[32, 16])?, 16.0);
        assert_counts(&run(GroupedGemm::wgrad(&x, &x, &sizes), &device, &[3, 16, 16])?, &given);
    }
    Ok(())
}

#[test]
fn garbage_after_the_last_group_reaches_no_result() -> Result<()> {
    let device = small_device()?;
    for dtype in [DType::BF16, DType::E4M3] {
        let x = painted(&device, dtype, &[48, 16], &[1.0, f64::NAN], |[_, row, _]| row / 32)?;
        let (w, sizes) = (filled(&device, dtype, &[2, 16, 16], 1.0)?, device.upload(&[16, 16], [2])?);
        for gemm in [GroupedGemm::forward(&x, &w, &sizes), GroupedGemm::dgrad(&x, &w, &sizes)] {
            let y = run(gemm, &device, &[48, 16])?;
            assert_all(&y.narrow(0, ..32)?, 16.0);
            assert_all(&y.narrow(0, 32..)?, 0.0);
        }
        assert_all(&run(GroupedGemm::wgrad(&x, &x, &sizes), &device, &[2, 16, 16])?, 16.0);
    }
    Ok(())
}

#[test]
fn no_tokens_at_all_give_an_empty_output_and_zero_gradients() -> Result<()> {
    let device = small_device()?;
    for dtype in [DType::BF16, DType::E4M3] {
        let (x, dy) = (device.empty(dtype, [0, 224])?, device.empty(dtype, [0, 256])?);
        let (w, sizes) = (filled(&device, dtype, &[4, 256, 224], 1.0)?, device.zeros::<i32>([4])?);
        assert_eq!(GroupedGemm::forward(&x, &w, &sizes).run::<f32>()?.shape(), [0, 256]);
        assert_eq!(GroupedGemm::dgrad(&dy, &w, &sizes).run::<f32>()?.shape(), [0, 224]);
        let db = filled(&device, DType::F32, &[4, 256], f64::NAN)?.typed()?;
        assert_all(&run(GroupedGemm::wgrad(&dy, &x, &sizes).bias_gradient(&db), &device, &[4, 256, 224])?, 0.0);
        assert_all(db.as_any(), 0.0);
    }
    Ok(())
}

#[test]
fn a_group_with_nothing_to_sum_does_not_hang() -> Result<()> {
    let device = small_device()?;
    let mut cases = vec![(128, vec![128, 0, 128])];
    if is_full_size(&device, "an empty group among gradients of 128x128, and not also of 4096x4096") {
        cases.push((4096, vec![2048, 0, 1024, 4096, 0]));
    }
    for (side, given) in cases {
        let x = filled(&device, DType::E4M3, &[given.iter().sum::<i32>() as usize, side], 1.0)?;
        let sizes = device.upload(&given, [given.len()])?;
        assert_counts(&run(GroupedGemm::wgrad(&x, &x, &sizes), &device, &[given.len(), side, side])?, &given);
    }
    Ok(())
}

#[test]
fn very_uneven_masked_groups_are_right_whatever_size_was_expected() -> Result<()> {
    const ROWS: [usize; 16] = [4001, 1425, 0, 0, 0, 0, 0, 571, 503, 0, 26, 12, 1232, 0, 0, 224];
    let device = small_device()?;
    let shrink = if is_full_size(&device, "masked groups with a 32nd of the rows, N and K") { 1 } else { 32 };
    let (capacity, given) = (4096 / shrink, ROWS.map(|rows| rows.div_ceil(shrink)));
    let sizes = device.upload(&given.map(|rows| rows as i32), [16])?;
    for (dtype, k, n) in [(DType::E4M3, 4096, 3072), (DType::E4M3, 1536, 4096), (DType::BF16, 1536, 4096)] {
        let (k, n) = (k / shrink, n / shrink);
        let (x, w) = (filled(&device, dtype, &[16, capacity, k], 1.0)?, filled(&device, dtype, &[16, n, k], 1.0)?);
        for expected_rows in [114 / shrink, capacity] {
            let gemm = GroupedGemm::masked(&x, &w, &sizes).expected_rows(expected_rows);
            let y = run(gemm, &device, &[16, capacity, n])?;
            for (group, rows) in given.into_iter().enumerate() {
                let own = y.narrow(0, group..=group)?;
                assert_all(&own.narrow(1, ..rows)?, k as f64);
                assert_all(&own.narrow(1, rows..capacity.min(rows + 256))?, f64::NAN);
            }
        }
    }
    Ok(())
}

#[test]
fn an_8_bit_wgrad_is_right_at_every_width() -> Result<()> {
    let device = small_device()?;
    let is_full = is_full_size(&device, "2 gradients of 128 by up to 768, where a GPU runs 128 of 2048 by up to 2048");
    let (groups, m, widest) = if is_full { (128, 2048, 2048) } else { (2, 128, 768) };
    let (dy, given) = (filled(&device, DType::E4M3, &[128 * groups, m], 1.0)?, vec![128; groups]);
    let sizes = device.upload(&given, [groups])?;
    let memory = filled(&device, DType::BF16, &[groups * m * widest], f64::NAN)?;
    for n in (128..=widest).step_by(128) {
        let x = filled(&device, DType::E4M3, &[128 * groups, n], 1.0)?;
        let gemm = GroupedGemm::wgrad(&dy, &x, &sizes);
        if is_full {
            let dw = memory.as_strided([groups, m, n], [m * n, n, 1], 0)?;
            gemm.run_into(&dw)?;
            // Reading all would take minutes. The last is the one that no narrower product has written.
            assert_counts(&dw.narrow(0, groups - 1..)?, &given[..1]);
        } else {
            assert_counts(&run(gemm, &device, &[groups, m, n])?, &given);
        }
    }
    Ok(())
}

#[test]
fn one_group_in_a_padded_buffer_has_the_gradient_of_an_unpadded_one() -> Result<()> {
    let device = small_device()?;
    let padded = |left, right| {
        let choose = |[_, row, col]: [usize; 3]| if row < 128 { col / 128 } else { 2 };
        painted(&device, DType::E4M3, &[256, 256], &[left, right, f64::NAN], choose)
    };
    let (x, dy, sizes) = (padded(1.0, 4.0)?, padded(1.0, 1.0)?, device.upload(&[128], [1])?);
    for rows in [256, 128] {
        let (dy, x) = (dy.narrow(0, ..rows)?, x.narrow(0, ..rows)?);
        let dw = run(GroupedGemm::wgrad(&dy, &x, &sizes), &device, &[1, 256, 256])?;
        assert_all(&dw.narrow(2, ..128)?, 128.0);
        assert_all(&dw.narrow(2, 128..)?, 512.0);
    }
    Ok(())
}
