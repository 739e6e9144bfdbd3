use std::collections::HashSet;
use std::time::Duration;

use tilewright::{Convolution, Device, ImageLayout, Result};

use super::{CudnnPeer, WgradCase, WgradProblem, in_parallel};
use crate::bench::Bench;
use crate::harness::case::Precision;
use crate::harness::side::Side;

fn small() -> WgradCase {
    WgradCase::new([16, 4, 4, 16], 32, Convolution::new([3, 3]).padding([1, 1]))
}

#[test]
fn suites_have_their_cases_once_each() {
    for (suite, count) in [(WgradCase::suite(), 45), (WgradCase::random_suite(), 100)] {
        let distinct: HashSet<_> = suite.iter().map(|case| (case.name(), case.precision)).collect();
        assert_eq!((suite.len(), distinct.len()), (count, count));
    }
    assert_eq!(WgradCase::suite()[0].flops(), 2.0 * 200_704.0 * 64.0 * 576.0);
}

#[test]
fn a_name_has_all_that_is_unusual() {
    assert_eq!(WgradCase::suite()[33].name(), "64x56x56x128-k128-3x3-s2-chwn");
    let convolution = Convolution::new([1, 7]).stride([1, 2]).dilation([2, 2]).groups(4);
    let name = |convolution| WgradCase::new([3, 20, 30, 8], 16, convolution).name();
    assert_eq!(name(convolution.padding([0, 6])), "3x20x30x8-k16-1x7-s1x2-d2-g4-nhwc");
    assert_eq!(name(convolution.uneven_padding([[0, 1], [2, 3]])), "3x20x30x8-k16-1x7-s1x2-d2-g4-p0.1.2.3-nhwc");
}

#[test]
fn the_random_suite_has_every_awkward_kind() {
    let cases = WgradCase::random_suite();
    let has = |kind: &str, test: fn(&WgradCase) -> bool| assert!(cases.iter().any(test), "no case has {kind}");
    has("an odd batch", |case| case.x[0] % 2 == 1);
    has("three channels", |case| case.x[3] == 3);
    has("100 channels", |case| case.x[3] == 100);
    has("a side of 512", |case| case.x[1] == 512);
    has("an oblong image", |case| case.x[1] != case.x[2]);
    has("a 7x1 filter", |case| case.convolution.filter == [7, 1]);
    has("a 5x5 filter", |case| case.convolution.filter == [5, 5]);
    has("a stride of 4", |case| case.convolution.stride == [4, 4]);
    has("dilation", |case| case.convolution.dilation != [1, 1]);
    has("uneven padding", |case| case.convolution.padding[0][0] != case.convolution.padding[0][1]);
    has("groups", |case| (2..case.x[3]).contains(&case.convolution.groups));
    has("a group for each channel", |case| case.convolution.groups == case.x[3]);
}

#[test]
fn parallel_work_keeps_its_order() {
    assert!(in_parallel((0..100).collect(), |item: u32| 2 * item).into_iter().eq((0..200).step_by(2)));
}

#[test]
fn a_side_that_writes_nothing_fails_its_check() -> Result<()> {
    let device = Device::best()?;
    let problem = WgradProblem::new(&device, small(), false)?;
    let untouched = problem.result(&device.stream(), &Side::new("lazy", |_, _| Ok(())))?;
    assert!(!problem.check(&untouched, None)?.passed);
    Ok(())
}

#[test]
fn every_mode_is_timed_beside_the_peer_if_there_is_one() -> Result<()> {
    let (device, cases) = (Device::best()?, WgradCase::MODES.map(|mode| small().in_mode(mode)));
    let mut peer = CudnnPeer::open(&device).ok();
    peer.as_mut().map(|peer| peer.prepare(&cases[..1], Duration::ZERO));
    let results = Bench::new(&device).budget(Duration::ZERO).wgrad(&cases, None, false, peer.as_ref())?;
    assert!(results.ours.iter().map(|timing| timing.case).eq(cases));
    assert_eq!(results.peers.len(), usize::from(peer.is_some()));
    assert!(results.ours.iter().chain(&results.peers).all(|timing| timing.us.is_ok()), "{results:#?}");
    Ok(())
}

#[test]
fn a_case_that_cannot_run_does_not_stop_the_others() -> Result<()> {
    let (device, cases) = (Device::best()?, [small(), small().in_mode((Precision::E4m3, ImageLayout::Nhwc))]);
    let fp8 = WgradProblem::new(&device, cases[1], false)?.plan(None)?.variant().name;
    let results = Bench::new(&device).budget(Duration::ZERO).wgrad(&cases, Some(fp8), false, None)?;
    assert!(results.ours[0].us.is_err() && results.ours[1].us.is_ok(), "{results:#?}");
    Ok(())
}

#[test]
fn a_survey_times_the_first_candidates() -> Result<()> {
    let samples = WgradProblem::new(&Device::best()?, small(), false)?.survey(2, |_| true)?;
    assert!(matches!(samples[..], [(0, _, Ok(_)), (1, _, Ok(_))]));
    Ok(())
}
