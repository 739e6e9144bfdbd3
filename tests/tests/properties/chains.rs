//! Back-to-back GEMMs of each type, over a K of several panels.

use tilewright::reference::product;
use tilewright::{Float, Result, Tensor, e4m3, e5m2, f16};
use tilewright_tests::chains::two_layers;

use crate::fixtures::{filled, integers, matrix, small_device};

/// Every sum is exact, so only the two roundings that the kernel asks for may show.
fn check<E: Float, O: Float>(run: impl Fn(u32, [&Tensor<E>; 3], &Tensor<O>) -> Result<()>) -> Result<()> {
    let device = small_device()?;
    for shape @ [m, k, hidden, n] in [[1, 16, 16, 16], [700, 272, 128, 48], [130, 512, 112, 80]] {
        let [a, b, c] =
            [([m, k], 0), ([hidden, k], 1), ([n, hidden], 2)].map(|(shape, seed)| integers::<E>(&device, shape, seed));
        let (first, d) = (product(&a, &b.t())?, filled::<O>(&device, [m, n], f32::NAN));
        let between = matrix::<E>(&device, [m, hidden], |row, col| (first[row * hidden + col] / 64.0).max(0.0) as f32);
        let second = product(&between, &c.t())?;
        run(k.div_ceil(128) as u32, [&a, &b, &c], &d)?;
        assert!(
            d.to_f64()? == matrix::<O>(&device, [m, n], |row, col| second[row * n + col] as f32).to_f64()?,
            "{shape:?}"
        );
    }
    Ok(())
}

#[test]
fn a_chain_takes_each_type_and_accumulates_over_a_long_k() -> Result<()> {
    macro_rules! check {
        ($($input:ty => $output:ty),*) => {$(
            check::<$input, $output>(|steps, [a, b, c], d| d.device().kernel::<two_layers<$input, $output>>()?.run((steps, a, b, c, d)))?;
        )*};
    }
    check!(f16 => f16, f16 => f32, e4m3 => f32, e4m3 => e5m2);
    Ok(())
}
