//! `#[kernel]` functions, launched with typed arguments.

use tilewright::reference::GemmCheck;
use tilewright::{Device, Grid, Result, bf16};
use tilewright_dsl::Kernel;
use tilewright_tests::chains::row_sums;
use tilewright_tests::diagnostics::fail;
use tilewright_tests::kernels::{CONDITIONS, Portable, Small, axpy, conditions, shifted_product, whereabouts};

use crate::fixtures::{assert_refused, filled, integers, matrix};

#[test]
fn any_grid_covers_a_slice_of_any_length() -> Result<()> {
    let device = Device::best()?;
    let (kernel, stream) = (device.kernel::<axpy>()?, device.new_stream()?);
    for len in [0, 1, 255, 1000] {
        let (x, y) = (matrix::<f32>(&device, [1, len], |_, col| col as f32), filled::<f32>(&device, [1, len], 1.0));
        kernel.on(&stream).launch(Grid::covering(len), (2.0f32, &x, &y))?;
        kernel.on(&stream).launch(Grid::new([2, 3], [5, 7]), (3.0f32, &x, y.as_any()))?;
        assert_eq!(y.to_vec()?, (0..len).map(|col| 5.0 * col as f32 + 1.0).collect::<Vec<_>>());
    }
    Ok(())
}

#[test]
fn a_grid_has_three_axes_of_blocks_and_of_threads() -> Result<()> {
    let device = Device::best()?;
    let places = device.zeros::<u32>([24 * 30])?;
    device.kernel::<whereabouts>()?.launch(Grid::new([2, 3, 4], [5, 3, 2]), (&places,))?;
    let digits = |index: u32, [x, y]: [u32; 2]| (index / x / y) << 8 | (index / x % y) << 4 | (index % x);
    let expected: Vec<_> =
        (0..720).map(|index| digits(index / 30, [2, 3]) << 12 | digits(index % 30, [5, 3])).collect();
    assert_eq!(places.to_vec()?, expected);
    Ok(())
}

#[test]
fn a_tile_kernel_takes_its_grid_from_its_output() -> Result<()> {
    let device = Device::best()?;
    let (a, b) = (integers::<bf16>(&device, [150, 264], 0), integers::<bf16>(&device, [264, 200], 1));
    let d = filled::<f32>(&device, [150, 200], f32::NAN);
    device.kernel::<shifted_product<Small>>()?.launch_tiles((0.5f32, &a, &b, &d))?;
    let report = GemmCheck::new(&a, &b).exact().epilogue(&|sum, _, _| sum + 0.5, 0.0).check(&d)?;
    assert!(report.passed, "{report}");

    let portable = filled::<f32>(&device, [150, 200], f32::NAN);
    device.kernel::<shifted_product<Portable>>()?.launch_tiles((0.5f32, &a, &b, &portable))?;
    assert_eq!(portable.to_vec()?, d.to_vec()?);
    Ok(())
}

#[test]
fn slices_must_be_typed_contiguous_and_apart() -> Result<()> {
    let device = Device::best()?;
    let (kernel, grid) = (device.kernel::<axpy>()?, Grid::covering(8));
    let (x, y, words) = (device.zeros::<f32>([2, 4])?, device.zeros::<f32>([8])?, device.zeros::<u32>([8])?);
    assert_refused!(kernel.launch(grid, (1.0f32, &y, &y)), Overlap, "y is written", "overlap x");
    assert_refused!(kernel.launch(grid, (1.0f32, &x.t(), &y)), BadArgument, "x has shape", "contiguous");
    assert_refused!(kernel.launch(grid, (1.0f32, &x, words.as_any())), BadArgument, "holds u32");
    kernel.launch(grid, (1.0f32, &y.narrow(0, ..4)?, &y.narrow(0, 4..)?))
}

#[test]
fn a_grid_must_suit_the_gpu_and_the_kernel() -> Result<()> {
    let device = Device::best()?;
    let (threads, tiles) = (device.kernel::<whereabouts>()?, device.kernel::<shifted_product<Small>>()?);
    let (places, a, d) = (device.zeros::<u32>([8])?, device.zeros::<bf16>([8, 8])?, device.zeros::<f32>([8, 8])?);
    for grid in [Grid::new([1], [0]), Grid::new([1], [64, 32]), Grid::new([1, 65_536], [1]), Grid::covering(usize::MAX)]
    {
        assert_refused!(threads.launch(grid, (&places,)), BadKernel, "at most");
    }
    assert_refused!(device.kernel::<fail>()?.run((1u32, &d)), BadKernel, "call `launch`");
    assert_refused!(tiles.launch(Grid::covering(1), (0.0f32, &a, &a, &d)), BadKernel, "call `run`");
    Ok(())
}

#[test]
fn a_tile_kernels_operands_must_agree_and_lie_as_declared() -> Result<()> {
    let device = Device::best()?;
    let kernel = device.kernel::<shifted_product<Small>>()?;
    let (a, d) = (device.zeros::<bf16>([8, 8])?, device.zeros::<f32>([8, 8])?);
    assert_refused!(kernel.launch_tiles((0.0f32, &a, &a.t(), &d)), BadArgument, "b with strides", "RowMajor");
    assert_refused!(kernel.launch_tiles((0.0f32, &a.narrow(1, ..4)?, &a, &d)), BadArgument, "K = 8", "K = 4");
    assert_refused!(kernel.launch_tiles((0.0f32, &a, &a, &d.narrow(0, ..4)?)), BadArgument, "M = 4", "M = 8");
    Ok(())
}

#[test]
fn the_device_sees_the_hosts_features_and_conditions() -> Result<()> {
    let device = Device::best()?;
    let seen = device.zeros::<u32>([4])?;
    device.kernel::<conditions>()?.launch(Grid::covering(4), (&seen,))?;
    assert!(CONDITIONS[0] && CONDITIONS[3]);
    assert_eq!(seen.to_vec()?, CONDITIONS.map(u32::from));
    Ok(())
}

#[test]
fn a_chain_needs_no_flag_folds_whole_rows_and_refuses_another_block_size() -> Result<()> {
    let (device, compiled) = (Device::best()?, row_sums::compiled().expect("the build script compiles it"));
    assert!(!tilewright::ptx(compiled).contains(".local"));
    let (a, b) = (matrix::<bf16>(&device, [64, 64], |row, _| row as f32), filled::<bf16>(&device, [64, 64], 1.0));
    let (kernel, sums) = (device.kernel::<row_sums>()?, device.zeros::<f32>([256])?);
    for threads in [[128, 1], [384, 1], [128, 2]] {
        assert_refused!(kernel.launch(Grid::new([1], threads), (&a, &b, &sums)), BadKernel, "have 256 threads");
    }
    assert_refused!(kernel.run((&a, &b, &sums)), BadKernel, "Grid::blocks");
    kernel.launch(Grid::blocks([1]), (&a, &b, &sums))?;
    let expected: Vec<_> = (0..128).map(|thread| (64 * 64 * (thread / 32 * 16 + thread % 32 / 4)) as f32).collect();
    assert_eq!(sums.to_vec()?[128..], expected);
    Ok(())
}

/// No build script sees this file.
#[tilewright_dsl::kernel]
fn never_built() {}

#[test]
fn a_kernel_that_was_not_compiled_names_the_build_script() -> Result<()> {
    assert_refused!(Device::best()?.kernel::<never_built>(), NotCompiled, "`never_built`", "build.rs");
    Ok(())
}
