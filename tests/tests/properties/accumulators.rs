//! Several accumulators or pipelines in one tile kernel, with and without split-K.

use tilewright::reference::product;
use tilewright::{Device, Float, Result, SimulatorOptions, Tensor, bf16, e4m3};
use tilewright_tests::accumulators::{
    Anywhere, Narrow, Turns, Wide, gated, gated_fp8, hasty, lagging, shared_out, two_pairs,
};

use crate::fixtures::{error_of, filled, integers, small_device};

/// On four SMs: one tile in several parts, whole tiles and then split ones, many shallow tiles, and edges.
const SHAPES: [[usize; 3]; 5] = [[64, 32, 1024], [70, 300, 1552], [300, 200, 16], [1, 1, 4112], [130, 64, 272]];

/// A [M, K], and a column-major B [K, N] for each seed.
fn operands<T: Float>(device: &Device, [m, n, k]: [usize; 3]) -> (Tensor<T>, impl Fn(usize) -> Tensor<T>) {
    (integers(device, [m, k], 0), move |seed| integers(device, [n, k], seed).t())
}

fn check_gated<T: Float>(launch: impl Fn(&Device, [&Tensor<T>; 3], [&Tensor<f32>; 2]) -> Result<()>) -> Result<()> {
    let device = small_device()?;
    for shape @ [m, n, _] in SHAPES {
        let (x, weights) = operands(&device, shape);
        let ([gate, up], [y, saved]) = ([1, 2].map(weights), [0; 2].map(|_| filled(&device, [m, n], f32::NAN)));
        launch(&device, [&x, &gate, &up], [&y, &saved])?;
        let (gate, up) = (product(&x, &gate)?, product(&x, &up)?);
        let expected: Vec<_> = gate.iter().zip(&up).map(|(gate, up)| (gate.max(0.0) * up) as f32).collect();
        assert!(saved.to_f64()? == up && y.to_vec()? == expected, "{shape:?}");
    }
    Ok(())
}

#[test]
fn a_gated_mlp_gets_both_sums_whole() -> Result<()> {
    macro_rules! check {
        ($($kernel:ty: $element:ty),*) => {$(
            check_gated::<$element>(|device, [x, gate, up], [y, saved]| {
                device.kernel::<$kernel>()?.launch_tiles((x, gate, up, y, saved))
            })?;
        )*};
    }
    check!(gated<Narrow>: bf16, gated<Turns>: bf16, gated<Wide>: bf16, gated<Anywhere>: bf16, gated_fp8: e4m3);
    Ok(())
}

#[test]
fn two_accumulators_may_share_out_one_pipelines_stages() -> Result<()> {
    let device = small_device()?;
    for shape @ [m, n, _] in SHAPES {
        let (a, b) = operands::<bf16>(&device, shape);
        let (b, d) = (b(1), filled::<f32>(&device, [m, n], f32::NAN));
        device.kernel::<shared_out>()?.launch_tiles((&a, &b, &d))?;
        assert!(d.to_f64()? == product(&a, &b)?, "{shape:?}");
    }
    Ok(())
}

#[test]
fn one_accumulator_may_sum_two_pipelines_of_different_widths() -> Result<()> {
    let device = small_device()?;
    for shape @ [m, n, _] in SHAPES {
        let ((a, b), (x, w)) = (operands::<e4m3>(&device, shape), operands::<bf16>(&device, shape));
        let (b, w, [d, portable]) = (b(1), w(2), [0; 2].map(|_| filled::<f32>(&device, [m, n], f32::NAN)));
        device.kernel::<two_pairs<Narrow>>()?.launch_tiles((&a, &b, &x, &w, &d))?;
        device.kernel::<two_pairs<Anywhere>>()?.launch_tiles((&a, &b, &x, &w, &portable))?;
        let expected: Vec<_> = product(&a, &b)?.iter().zip(product(&x, &w)?).map(|(b, w)| b + w).collect();
        assert!(d.to_f64()? == expected && portable.to_f64()? == expected, "{shape:?}");
    }
    Ok(())
}

/// On a GPU the trap would spoil the context for the other tests.
#[test]
fn a_task_that_leaves_work_behind_stops_the_kernel() -> Result<()> {
    for (taken, k, words) in [
        (1u32, 128, "A task must take all its stages"),
        (2, 128, "Every stage must go to an accumulator"),
        (1, 64, "A consumer must take all its tasks"),
    ] {
        let device = Device::simulator_with(SimulatorOptions::default().sm_count(1));
        let (a, b) = operands::<bf16>(&device, [64, 32, k]);
        let launched = device.kernel::<hasty>()?.launch_tiles((taken, &a, &b(1), &device.zeros::<f32>([64, 32])?));
        let error = error_of(launched.and_then(|()| device.synchronize())).to_string();
        assert!(error.contains(words), "{error}");
    }
    Ok(())
}

#[test]
fn a_tile_before_the_matrix_is_zero_and_an_input_without_pairs_stops_the_kernel() -> Result<()> {
    let device = Device::simulator();
    let (kernel, ones) = (device.kernel::<lagging>()?, filled::<bf16>(&device, [64, 128], 1.0));
    let d = filled::<f32>(&device, [64, 64], 0.0);
    kernel.launch_tiles((&ones, &ones.t(), &d, &filled::<bf16>(&device, [64, 64], 2.0)))?;
    assert_eq!(d.to_vec()?, [66.0; 64 * 64]);
    let launched = kernel.launch_tiles((&ones, &ones.t(), &d, &filled::<f32>(&device, [64, 64], 2.0)));
    let error = error_of(launched.and_then(|()| device.synchronize())).to_string();
    assert!(error.contains("apply_pairs"), "{error}");
    Ok(())
}
