//! Sizes that cannot be honoured. Each test has a stream of its own, as all threads share a GPU's default one.

use tilewright::{DType, Error, Result, Stream};

use super::experts::{Experts, PASSES, Pass};
use crate::fixtures::small_device;

const SHAPE: [usize; 3] = [40, 16, 16];

/// Sizes for 40 rows, with the first bad group and whether it is negative.
fn bad_lists(pass: Pass) -> Vec<(Vec<i32>, usize, bool)> {
    let mut late = vec![0; 35];
    (late[2], late[32], late[33], late[34]) = (5, -5, 3, 1000);
    let mut lists = vec![
        (vec![8, -1, 8], 1, true),
        (vec![i32::MIN, 8, 0], 0, true),
        (vec![8, 8, -7], 2, true),
        (vec![8, i32::MAX, 8], 1, false),
        // Their sum wraps to 0.
        (vec![i32::MAX, i32::MAX, 2], 0, false),
        (vec![0, 41, i32::MIN], 1, false),
        (vec![0, -2, 99], 1, true),
        (late, 32, true),
    ];
    if pass == Pass::Masked {
        lists.push((vec![40, 40, 41], 2, false));
    } else {
        // The second are offsets, given in place of sizes.
        lists.extend([(vec![40, 0, 1], 2, false), (vec![16, 32, 40], 1, false)]);
    }
    lists
}

#[track_caller]
fn assert_reported_once(stream: &Stream, expected: (usize, bool), experts: &Experts) {
    match stream.synchronize() {
        Err(error @ Error::BadGroupSize { group, is_negative, .. }) => {
            assert_eq!((group, is_negative), expected, "{}", experts.describe());
            assert!(error.to_string().contains(&format!("group {group} ")), "{error}");
        }
        other => panic!("{other:?} for {}", experts.describe()),
    }
    stream.synchronize().expect("it was reported already");
}

fn are_clamped_and_reported(dtype: DType, portable: bool, passes: &[Pass]) -> Result<()> {
    let device = small_device()?;
    let stream = device.new_stream()?;
    for &pass in passes {
        for (turn, (sizes, group, is_negative)) in bad_lists(pass).into_iter().enumerate() {
            let experts = Experts::new(&device, pass, dtype, &sizes, SHAPE)?;
            // Without the bias's gradient, the product itself must notice.
            let sums = turn % 2 == 0 && pass == Pass::Wgrad;
            if sums { experts.gemm() } else { experts.bare() }
                .portable(portable)
                .on(&stream)
                .run_into(&experts.output.view)?;
            assert_reported_once(&stream, (group, is_negative), &experts);
            if sums {
                experts.assert_right();
            } else {
                experts.assert_product();
            }
        }
    }
    Ok(())
}

#[test]
fn bad_sizes_are_clamped_and_reported_in_every_pass() -> Result<()> {
    are_clamped_and_reported(DType::BF16, false, &PASSES)
}

#[test]
fn bad_sizes_are_clamped_and_reported_on_the_portable_path() -> Result<()> {
    are_clamped_and_reported(DType::F16, true, &PASSES)
}

#[test]
fn bad_sizes_keep_the_padded_copies_of_wgrad_within_their_workspace() -> Result<()> {
    are_clamped_and_reported(DType::E4M3, false, &[Pass::Wgrad])?;
    are_clamped_and_reported(DType::F32, false, &[Pass::Wgrad])
}

#[test]
fn the_gradient_of_a_bias_clamps_and_reports_by_itself() -> Result<()> {
    let device = small_device()?;
    let stream = device.new_stream()?;
    for (sizes, group, is_negative) in bad_lists(Pass::Wgrad) {
        // With K = 0 there is no product to launch.
        let experts = Experts::new(&device, Pass::Wgrad, DType::E5M2, &sizes, [40, 16, 0])?;
        experts.gemm().on(&stream).run_into(&experts.output.view)?;
        assert_reported_once(&stream, (group, is_negative), &experts);
        experts.assert_right();
    }
    Ok(())
}

#[test]
fn each_replay_of_a_graph_reports_only_its_own_sizes() -> Result<()> {
    let device = small_device()?;
    let stream = device.new_stream()?;
    for (pass, dtype) in PASSES.map(|pass| (pass, DType::BF16)).into_iter().chain([(Pass::Wgrad, DType::E4M3)]) {
        let full = if pass == Pass::Masked { [40; 3] } else { [20, 0, 20] };
        let mut experts = Experts::new(&device, pass, dtype, &full, SHAPE)?;
        let graph = stream.capture(|| experts.gemm().on(&stream).run_into(&experts.output.view))?;
        for (sizes, fault) in [([-1, 8, 8], Some((0, true))), (full, None), ([0, 8, i32::MAX], Some((2, false)))] {
            experts.resize(&sizes)?;
            graph.launch()?;
            match fault {
                Some(fault) => assert_reported_once(&stream, fault, &experts),
                None => stream.synchronize()?,
            }
            experts.assert_right();
        }
    }
    Ok(())
}

#[test]
fn a_bad_size_waits_on_its_own_stream_through_later_good_work() -> Result<()> {
    let device = small_device()?;
    let (stream, other) = (device.new_stream()?, device.new_stream()?);
    let [bad, good] = [[8, -1], [8, 1]].map(|sizes| Experts::new(&device, Pass::Forward, DType::BF16, &sizes, SHAPE));
    let (bad, good) = (bad?, good?);
    bad.gemm().on(&stream).run_into(&bad.output.view)?;
    good.gemm().on(&stream).run_into(&good.output.view)?;
    good.gemm().on(&other).run::<f32>()?;
    other.synchronize()?;
    device.synchronize()?;
    bad.assert_right();
    good.assert_right();
    assert_reported_once(&stream, (1, true), &bad);
    Ok(())
}
