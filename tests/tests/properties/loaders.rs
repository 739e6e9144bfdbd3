//! Gathered operands, a function of A, pairs of operands with their own K, and `i8`.

use tilewright::reference::product;
use tilewright::testing::{Array, FamilyTest, KernelTest};
use tilewright::{Device, Gemm, Result, Tensor, bf16, f16};
use tilewright_dsl::prelude::{ColMajor, RowMajor};
use tilewright_tests::accumulators::{Anywhere, Turns};
use tilewright_tests::loaders::{GathersA, GathersB, Integers, along_k, along_m, along_n, mapped, uneven_pairs};

use crate::fixtures::{assert_refused, error_of, filled, integers, matrix, small_device};

fn matmul((a, b, d): (&Array, &Array, &mut Array)) {
    d.set_each(|row, col| a.row(row).iter().enumerate().map(|(k, a)| a * b[[k, col]]).sum());
}

#[test]
fn either_operand_is_gathered_along_either_axis() {
    macro_rules! check {
        ($($kernel:ty),*) => {$(KernelTest::of::<$kernel>().against(matmul).cases(4).run();)*};
    }
    check!(
        along_m<GathersA>,
        along_m<Anywhere>,
        along_k<GathersA>,
        along_k<Anywhere>,
        along_n<GathersB>,
        along_n<Anywhere>
    );
}

/// On a GPU the trap would spoil the context for the other tests.
#[test]
fn an_index_beyond_the_source_stops_the_kernel_and_other_mistakes_are_refused() -> Result<()> {
    let device = Device::simulator();
    let (source, d) = (filled::<f16>(&device, [8, 8], 1.0), device.zeros::<f32>([2, 8])?);
    let (kernel, indices) = (device.kernel::<along_m<GathersA>>()?, device.upload(&[7, 8], [2])?);
    assert_refused!(source.gather_rows(&indices.reshape([1, 2])?), InvalidShape, "contiguous vector");
    assert_refused!(kernel.run((&source.t().gather_rows(&indices)?, &source, &d)), BadArgument, "strides");
    let launched = kernel.run((&source.gather_rows(&indices)?, &source, &d));
    let error = error_of(launched.and_then(|()| device.synchronize())).to_string();
    assert!(error.contains("A gathered row must be below"), "{error}");
    Ok(())
}

#[test]
fn a_function_of_a_sees_each_position_and_adds_nothing_beyond_k() -> Result<()> {
    let device = small_device()?;
    for shape @ [m, n, k] in [[64, 32, 1024], [200, 300, 168], [8, 1, 8]] {
        let value = |row: usize, col: usize| ((row * 7 + col * 3 + row * col) % 5) as f32 - 2.0;
        let (a, b) = (matrix::<bf16>(&device, [m, k], value), integers::<bf16>(&device, [n, k], 1).t());
        let transposed = matrix::<bf16>(&device, [k, m], |col, row| value(row, col)).t();
        let f = matrix::<bf16>(&device, [m, k], |row, col| value(row, col) * (row % 3) as f32 + (col % 7) as f32);
        let results = [0; 3].map(|_| filled::<f32>(&device, [m, n], f32::NAN));
        device.kernel::<mapped<Turns, RowMajor>>()?.run((&a, &b, &results[0]))?;
        device.kernel::<mapped<Turns, ColMajor>>()?.run((&transposed, &b, &results[1]))?;
        device.kernel::<mapped<Anywhere, RowMajor>>()?.run((&a, &b, &results[2]))?;
        for d in results {
            assert!(d.to_f64()? == product(&f, &b)?, "{shape:?}");
        }
    }
    Ok(())
}

#[test]
fn each_pair_has_its_own_k_under_split_k_too() -> Result<()> {
    let device = small_device()?;
    for shape @ [m, n, first, second] in [[64, 32, 2048, 8], [64, 64, 72, 1552], [300, 200, 16, 136], [9, 70, 640, 640]]
    {
        let (a, b) = (integers::<f16>(&device, [m, first], 0), integers::<f16>(&device, [n, first], 1).t());
        let (x, w) = (integers::<bf16>(&device, [m, second], 2), integers::<bf16>(&device, [n, second], 3).t());
        let [d, portable] = [0; 2].map(|_| filled::<f32>(&device, [m, n], f32::NAN));
        device.kernel::<uneven_pairs<Turns>>()?.run((&a, &b, &x, &w, &d))?;
        device.kernel::<uneven_pairs<Anywhere>>()?.run((&a, &b, &x, &w, &portable))?;
        let expected: Vec<_> = product(&a, &b)?.iter().zip(product(&x, &w)?).map(|(b, w)| b + w).collect();
        assert!(d.to_f64()? == expected && portable.to_f64()? == expected, "{shape:?}");
    }
    Ok(())
}

#[test]
fn integers_match_the_reference() {
    FamilyTest::of::<Integers>().run();
}

/// The first half of K sums to an odd number far above 2^24, and the second half takes all but one away.
#[test]
fn partial_sums_of_i8_stay_exact_beyond_the_precision_of_f32() -> Result<()> {
    let (device, half) = (small_device()?, 8192);
    let row = |sign: i8| {
        (0..2 * half).map(move |k| {
            if k == 0 {
                1
            } else if k == half {
                0
            } else if k < half {
                127
            } else {
                127 * sign
            }
        })
    };
    let vector = |sign| -> Result<Tensor<i8>> { device.upload(&row(sign).collect::<Vec<_>>(), [1, 2 * half]) };
    let (a, b) = (vector(1)?, vector(-1)?.t());
    for portable in [false, true] {
        assert_eq!(Gemm::new(&a, &b).family::<Integers>(()).portable(portable).run::<f32>()?.to_vec()?, [1.0]);
    }
    Ok(())
}
