use std::time::Duration;

use tilewright::{Device, Gemm, Result};

use crate::bench::Bench;
use crate::harness::case::{Case, Precision};
use crate::harness::problem::Problem;
use crate::harness::side::Side;
use crate::harness::summary::Summary;
use crate::harness::timing;
use crate::suites::dense::Suite;

#[test]
fn suites_have_their_cases_once_each() {
    for (suite, counts) in [(Suite::Large, [15, 5, 5]), (Suite::Dense, [40, 29, 29])] {
        let distinct = |precision| {
            let cases = suite.cases().into_iter().filter(|case| case.precision == precision);
            cases.map(|case| case.name()).collect::<std::collections::HashSet<_>>().len()
        };
        assert_eq!(Precision::ALL.map(distinct), counts);
        assert_eq!(suite.cases().len(), counts.iter().sum::<usize>());
    }
}

#[test]
fn every_side_has_every_place_equally_often() {
    for sides in 1..6 {
        let mut places = vec![vec![0; sides]; sides];
        for round in 0..2 * sides {
            timing::turns(sides, round).enumerate().for_each(|(place, side)| places[side][place] += 1);
        }
        assert_eq!(places, vec![vec![2; sides]; sides]);
    }
}

#[test]
fn a_summary_has_the_geometric_mean_and_the_worst() {
    let summary = Summary::of([("fast", 8.0), ("slow", 0.5)]).unwrap();
    assert!((summary.geometric_mean - 2.0).abs() < 1e-12);
    assert_eq!((summary.worst, summary.worst_case.as_str()), (0.5, "slow"));
}

#[test]
fn a_side_that_ignores_the_scales_is_not_timed() -> Result<()> {
    let device = Device::best()?;
    let problem = Problem::new(&device, Case::new([32, 48, 128], Precision::E4m3))?;
    let unscaled = Side::new("unscaled", |stream, set| Gemm::new(&set.a, &set.b).on(stream).run_into(&set.d));
    let bench = Bench::new(&device).budget(Duration::ZERO);
    let results = bench.compare(&problem, &[unscaled, problem.side(None)?])?;
    assert_eq!(results.sides[0].us, None);
    assert!(results.sides[1].us.is_some_and(|us| us > 0.0), "{}", results.sides[1].report);
    assert_eq!(results.peer_us.is_ok(), bench.peer().is_ok(), "{:?}", results.peer_us);
    Ok(())
}
