//! Kernels over rows, tiles and views: their results, the launch's checks, and what the simulator makes of their races.

use std::panic::catch_unwind;

use tilewright::testing::{Array, FamilyTest, KernelTest};
use tilewright::{DType, Device, Error, FindingKind, Grid, Result, bf16};
use tilewright_dsl::math::exact;
use tilewright_tests::language::*;

use crate::fixtures::assert_refused;

#[test]
fn a_struct_arrives_field_by_field_and_an_absent_vector_is_zeros() {
    let reference = |(x, bias, settings, y): (&Array, Option<&Array>, Settings, &mut Array)| {
        y.set_each(|row, col| {
            let sum = x[[row, col]] + bias.map_or(0.0, |bias| bias[col]);
            let signed = sum.clamp(settings.bounds[0].into(), settings.bounds[1].into())
                * if settings.negates { -1.0 } else { 1.0 };
            let whole = if settings.rounding == Rounding::Up { signed.ceil() } else { signed.floor() };
            if col >= settings.first { whole + f64::from(settings.shift) } else { 0.0 }
        });
    };
    for (negates, rounding) in [(true, Rounding::Up), (false, Rounding::Down)] {
        let settings = Settings { bounds: [-1.5, 2.5], negates, first: 3, shift: -7, rounding };
        KernelTest::of::<adjust>().argument("settings", settings).against(reference).run();
    }
}

#[test]
fn an_epilogue_takes_a_struct_a_bool_and_a_usize() {
    FamilyTest::of::<Adjusted>().run();
}

#[test]
fn integer_reductions_depend_on_each_other_in_rows_of_any_length() {
    let reference = |(x, places, sums): (&Array, &mut Array, &mut Array)| {
        for row in 0..x.height() {
            let most = x.row(row).iter().copied().fold(f64::MIN, f64::max);
            places[row] = x.row(row).iter().position(|&value| value == most).map_or(u32::MAX.into(), |col| col as f64);
            sums[row] = x.row(row).iter().sum::<f64>() * 2f64.powi(33);
        }
    };
    KernelTest::of::<arg_max>().against(reference).run();
}

#[test]
fn a_tile_reduces_along_either_axis_without_what_lies_beyond_the_edge() {
    let test = KernelTest::of::<tile_extremes>().matrices().values("x", -3.0..-1.0).values("largest", -9.0..-8.0);
    let test = test.shape("largest", |_| vec![1]).against(|(x, centred, of_rows, of_columns, largest)| {
        let (rows, cols) = (x.height(), x.width());
        of_rows.set_each(|row, tile| {
            (64 * tile..cols.min(64 * tile + 64)).map(|col| x[[row, col]]).fold(f64::MIN, f64::max)
        });
        of_columns.set_each(|tile, col| {
            (32 * tile..rows.min(32 * tile + 32)).map(|row| x[[row, col]]).fold(f64::MAX, f64::min)
        });
        centred.set_each(|col, row| of_rows[[row, col / 64]] - of_columns[[row / 32, col]]);
        largest[0] = x.iter().copied().fold(largest[0], f64::max);
    });
    test.run();
}

#[test]
fn gathers_and_scatters_follow_their_indices() {
    let gather = KernelTest::of::<gather_columns>();
    gather.against(|(x, indices, y)| y.set_each(|row, col| x[[row, indices[[row, col]] as usize]])).run();
    let scatter = KernelTest::of::<scatter_rows>().permutation("targets");
    scatter
        .against(|(x, targets, y)| {
            (0..x.height()).for_each(|row| y.row_mut(targets[row] as usize).copy_from_slice(x.row(row)))
        })
        .run();
}

#[test]
fn a_kernel_test_fails_on_one_wrong_element_and_on_a_small_error() {
    for (only_last, factor) in [(true, -1.0), (false, 1.001)] {
        let test = move || {
            let test = KernelTest::of::<gather_columns>().against(move |(x, indices, y)| {
                y.set_each(|row, col| x[[row, indices[[row, col]] as usize]]);
                y.iter_mut().rev().take(if only_last { 1 } else { usize::MAX }).for_each(|value| *value *= factor);
            });
            test.run();
        };
        let message = *catch_unwind(test).expect_err("the reference differs").downcast::<String>().unwrap();
        assert!(message.contains("y[") && message.contains("but the reference gives"), "{message}");
    }
}

/// The failure, if any, of `quantize_rows` against a reference that rounds with `round`. Half of each row is ties.
fn quantiser_failure(round: fn(f64) -> f64, writes_counts: bool) -> Option<String> {
    let test = move || {
        let test = KernelTest::of::<quantize_rows>().cases(2).contents("x", |x, _| {
            let drawn = x.clone();
            let halves = |row, col| [5.5, 2.75, -2.75, drawn[[row, col]].clamp(-4.0, 4.0)];
            x.set_each(|row, col| halves(row, col)[if col == 0 { 0 } else { [3, 1, 3, 2][col % 4] }]);
        });
        let test = test.against(move |(x, q, positives, least)| {
            for row in 0..x.height() {
                let values = x.row(row);
                q.row_mut(row).iter_mut().zip(values).for_each(|(q, value)| *q = round(value * 127.0 / values[0]));
                let first = values.iter().enumerate().min_by(|a, b| a.1.total_cmp(b.1));
                least[row] = first.map_or(u32::MAX.into(), |(col, _)| col as f64);
                if writes_counts {
                    positives[row] = values.iter().filter(|&&value| value > 0.0).count() as f64;
                }
            }
        });
        test.run();
    };
    catch_unwind(test).err().map(|panic| *panic.downcast::<String>().unwrap())
}

#[test]
fn a_tie_may_round_either_way_and_nothing_else_may() {
    assert_eq!(quantiser_failure(|value| value.signum() * (value.abs() - 0.5).ceil(), true), None);
    for (round, writes_counts, words) in [
        (f64::floor as fn(f64) -> f64, true, "but the reference gives"),
        (|value| value, true, "round it as the kernel does"),
        (f64::round, false, "the reference changes no element of positives"),
    ] {
        let message = quantiser_failure(round, writes_counts).expect("the reference is wrong");
        assert!(message.contains(words) && message.contains("x [3, 64] with strides [64, 1]"), "{message}");
    }
}

#[test]
fn the_first_nan_is_a_rows_least_value() -> Result<()> {
    let device = Device::best()?;
    let x = device.upload(&[1.0, -5.0, f32::NAN, f32::NAN].map(bf16::from_f32), [1, 4])?;
    let (q, positives, least) = (device.zeros::<i8>([1, 4])?, device.zeros::<f32>([1])?, device.zeros::<u32>([1])?);
    let kernel = device.kernel::<quantize_rows>()?;
    kernel.run((&x, &q, &positives, &least))?;
    assert_eq!(least.to_vec()?, [2]);
    assert_refused!(kernel.run((&x, &q, &device.zeros::<f32>([2])?, &least)), BadArgument, "must have [1]", "row of q");
    Ok(())
}

#[track_caller]
fn assert_found(outcome: Result<()>, kind: FindingKind, remark: &str) {
    let Err(Error::Fault { finding, .. }) = outcome else { panic!("{outcome:?}") };
    let line = include_str!("../../src/language.rs").lines().position(|line| line.ends_with(remark)).unwrap() + 1;
    let location = finding.location().unwrap();
    assert!(
        finding.kind() == kind && location.file.ends_with("language.rs") && location.line as usize == line,
        "{finding}"
    );
}

#[test]
fn two_owners_of_a_row_are_a_race_at_the_store() -> Result<()> {
    let device = Device::simulator();
    for cols in [8, 1000] {
        let (x, y) = (device.random(DType::BF16, [3, cols], 1)?, device.zeros::<bf16>([3, cols])?);
        let outcome = device.kernel::<scatter_rows>()?.run((&x, &device.upload(&[2u32, 0, 2], [3])?, &y));
        assert_found(outcome, FindingKind::Race, "// Owns a row.");
    }
    Ok(())
}

#[test]
fn a_reduction_under_a_divergent_branch_is_reported_at_its_line() -> Result<()> {
    let device = Device::simulator();
    // Part of a warp, a warp, a block and a cluster share the row.
    for (cols, threads) in [(32, 3u32), (128, 7), (1024, 7), (1024, 32), (8192, 32)] {
        let (x, sums) = (device.zeros::<f32>([2, cols])?, device.zeros::<f32>([2])?);
        let outcome = device.kernel::<sum_under_a_branch>()?.run((&x, threads, &sums));
        let Err(Error::Fault { finding, .. }) = &outcome else {
            panic!("{cols} columns, {threads} threads: {outcome:?}")
        };
        let kind = finding.kind();
        assert!(
            matches!(kind, FindingKind::Divergence | FindingKind::Uninitialised | FindingKind::ByteCount),
            "{finding}"
        );
        assert_found(outcome, kind, "// Reduces.");
    }
    Ok(())
}

#[test]
fn an_index_out_of_bounds_stops_the_kernel_at_its_line() -> Result<()> {
    let device = Device::simulator();
    let (x, y) = (device.zeros::<f32>([1, 2])?, device.zeros::<f32>([1, 2])?);
    for index in [-1i64, 2, 1 << 32] {
        let outcome = device.kernel::<gather_columns>()?.run((&x, &device.upload(&[0, index], [1, 2])?, &y));
        assert_found(outcome, FindingKind::Panic, "// Gathers.");
    }
    let (x, y) = (device.zeros::<bf16>([1, 8])?, device.zeros::<bf16>([3, 8])?);
    let outcome = device.kernel::<scatter_rows>()?.run((&x, &device.upload(&[3u32], [1])?, &y));
    assert_found(outcome, FindingKind::Panic, "// Owns a row.");
    Ok(())
}

#[test]
fn a_shared_buffer_that_is_misused_is_reported_at_its_line() -> Result<()> {
    let (device, grid) = (Device::simulator(), Grid::new([1], [64]));
    let y = device.zeros::<u32>([64])?;
    assert_found(device.kernel::<fill_under_a_branch>()?.launch(grid, (&y,)), FindingKind::Divergence, "// Diverges.");
    assert_found(device.kernel::<read_unset>()?.launch(grid, (&y,)), FindingKind::Uninitialised, "// Reads.");
    Ok(())
}

#[test]
fn a_launch_refuses_an_output_with_two_owners_and_shapes_that_disagree() -> Result<()> {
    let device = Device::best()?;
    let (kernel, indices) = (device.kernel::<gather_columns>()?, device.zeros::<i64>([3, 8])?);
    let (x, y) = (device.zeros::<f32>([3, 8])?, device.zeros::<f32>([3, 8])?);
    assert_refused!(
        kernel.run((&x, &indices, &y.as_strided([3, 8], [0, 1], 0)?)),
        BadArgument,
        "y is written",
        "share an address"
    );
    assert_refused!(kernel.run((&y, &indices, &y)), Overlap, "y is written, and may overlap x");
    assert_refused!(
        kernel.run((&x, &indices.narrow(1, ..7)?, &y)),
        BadArgument,
        "indices has shape [3, 7]",
        "must have shape [3, 8]"
    );
    assert_refused!(kernel.launch(Grid::covering(24), (&x, &indices, &y)), BadKernel, "call `run`");
    kernel.run((&x, &indices.narrow(0, ..1)?, &y))
}

#[test]
fn each_float_method_is_within_four_ulps() -> Result<()> {
    let spread = (0..2000).map(|step| 1.0117f32.powi(step - 1500)).chain((1..2000).map(|step| step as f32 / 250.0));
    let values: Vec<f32> =
        spread.chain([0.0, 1e-30, 1e8, f32::INFINITY, f32::NAN]).flat_map(|value| [value, -value]).collect();
    let device = Device::best()?;
    let (x, y) = (device.upload(&values, [values.len()])?, device.zeros::<f32>([FUNCTIONS.len(), values.len()])?);
    device.kernel::<functions>()?.launch(Grid::covering(values.len()), (&x, &y))?;
    let references: [fn(f64) -> f64; FUNCTIONS.len()] = [
        f64::sqrt,
        |x| x.sqrt().recip(),
        f64::exp2,
        f64::exp_m1,
        f64::ln,
        f64::ln_1p,
        f64::log2,
        f64::log10,
        f64::sin,
        f64::cos,
        f64::tanh,
        exact::erf,
        f64::round,
    ];
    for ((name, reference), results) in FUNCTIONS.iter().zip(references).zip(y.to_vec()?.chunks(values.len())) {
        for (&x, &found) in values.iter().zip(results) {
            let wanted = reference(x.into()) as f32;
            // `exp_m1` has the error of `exp` for large arguments, and `exp2` flushes subnormal results.
            let ulps = if *name == "exp_m1" { 4.0 + 2.0 * x.max(0.0) } else { 4.0 };
            let allowed = (ulps * (wanted.abs().next_up() - wanted.abs())).max(if *name == "exp2" {
                f32::MIN_POSITIVE
            } else {
                0.0
            });
            let is_close = found == wanted || (found.is_nan() && wanted.is_nan()) || (found - wanted).abs() <= allowed;
            assert!(is_close, "{name}({x:e}) is {found:e}, and not {wanted:e}");
        }
    }
    Ok(())
}
