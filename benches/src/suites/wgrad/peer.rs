//! The fastest of cuDNN's plans that computes a case.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tilewright::{Result, Stream, Tensor};

use super::{CudnnPeer, WgradProblem};
use crate::harness::side::{Operands, Side};
use crate::harness::timing;
use crate::peers::cudnn::Plan;

/// A plan is not timed again if its first launch took over `HOPELESS.0` times the best plus `HOPELESS.1` seconds.
const HOPELESS: (f64, f64) = (3.0, 200e-6);
const SCREENED_LAUNCHES: usize = 4;
/// The most plans that are timed again, and the factor of the best time that they must be within.
const FINALISTS: (usize, f64) = (5, 1.3);
/// The most plans to check. Each check is slow, and if this many are wrong the rest will be too.
const MAX_CHECKED: usize = 8;
/// The RMS relative errors allowed in f16 and in fp8. These are looser than our bounds, as cuDNN may add split-K's
/// partial sums in f16, round to e4m3, or never promote its accumulator.
const TOLERANCES: [f64; 2] = [0.02, 0.25];

pub(super) fn side(plan: &Arc<Plan>) -> Side<'static> {
    let plan = plan.clone();
    Side::new(plan.to_string(), move |stream, Operands { a, b, d, .. }| plan.launch(stream, [a, b, d]))
}

/// The seconds of a launch, roughly.
fn screen(stream: &Stream, sets: &[Operands], side: &Side, best_seconds: f64) -> Result<f64> {
    let (start, clock) = (stream.event()?, Instant::now());
    side.launch(stream, &sets[0])?;
    // The first call loads the kernels, while the GPU waits.
    let host_seconds = clock.elapsed().as_secs_f64();
    let least_seconds = stream.event()?.since(&start)?.as_secs_f64() - host_seconds;
    if least_seconds > HOPELESS.0 * best_seconds + HOPELESS.1 {
        return Ok(least_seconds);
    }
    let graph =
        stream.capture(|| sets.iter().cycle().take(SCREENED_LAUNCHES).try_for_each(|set| side.launch(stream, set)))?;
    Ok(timing::turn(stream, &graph, true)? / SCREENED_LAUNCHES as f64)
}

/// Checks what a plan left in `room`, once it is scaled as the case asks.
fn check(problem: &WgradProblem, plan: &Plan, room: &Tensor) -> Result<Result<(), String>> {
    let (gradient, factor) = (plan.gradient(room)?, problem.scale() / plan.scale());
    let values: Vec<f32> = gradient.to_f64()?.into_iter().map(|value| (value * factor) as f32).collect();
    let report = problem.check(room.device().upload(&values, gradient.shape())?.as_any(), None)?;
    let tolerance = TOLERANCES[usize::from(problem.case.precision.dtype().is_fp8())];
    let is_right = values.iter().all(|value| value.is_finite()) && report.rms_relative_error <= tolerance;
    Ok(if is_right { Ok(()) } else { Err(format!("the result of {plan} is wrong: {report}")) })
}

impl CudnnPeer {
    /// The few fastest plans that run, in order and unchecked, or why there is none.
    pub(super) fn ranked(&self, stream: &Stream, problem: &WgradProblem) -> Result<Vec<Arc<Plan>>, String> {
        let offer = self.offers.iter().find(|offer| offer.case == problem.case).ok_or("no plan was built")?;
        let (mut timed, mut best_seconds, mut reason) = (Vec::new(), f64::INFINITY, offer.why_none());
        for plan in &offer.plans {
            match screen(stream, &problem.sets, &side(plan), best_seconds) {
                Ok(seconds) => {
                    best_seconds = best_seconds.min(seconds);
                    timed.push((seconds, plan.clone()));
                }
                Err(error) => reason = format!("no plan runs; the last, {plan}, failed: {error}"),
            }
        }
        timed.sort_by(|a, b| a.0.total_cmp(&b.0));
        timed.truncate(MAX_CHECKED);
        let close = timed.partition_point(|(seconds, _)| *seconds <= FINALISTS.1 * best_seconds).min(FINALISTS.0);
        if close > 1 {
            let sides: Vec<_> = timed[..close].iter().map(|(_, plan)| side(plan)).collect();
            let entrants: Vec<_> = sides.iter().map(|side| (side, problem.sets())).collect();
            let times = timing::interleave_apart(stream, &entrants, Duration::ZERO).map_err(|it| it.to_string())?;
            timed.iter_mut().zip(times).for_each(|((time, _), us)| *time = us);
            timed[..close].sort_by(|a, b| a.0.total_cmp(&b.0));
        }
        if timed.is_empty() { Err(reason) } else { Ok(timed.into_iter().map(|(_, plan)| plan).collect()) }
    }

    /// The fastest correct plan for a case that was [prepared](Self::prepare), or why there is none. The peer must
    /// outlive the CUDA graphs that capture the plan.
    pub fn fastest(&self, stream: &Stream, problem: &WgradProblem) -> Result<Side<'static>, String> {
        first_right(stream, problem, &self.ranked(stream, problem)?).map(|plan| side(&plan))
    }
}

/// The first of these plans whose result is right.
pub(super) fn first_right(stream: &Stream, problem: &WgradProblem, plans: &[Arc<Plan>]) -> Result<Arc<Plan>, String> {
    let mut reason = String::new();
    for plan in plans {
        match problem.result(stream, &side(plan)).and_then(|room| check(problem, plan, &room)) {
            Ok(Ok(())) => return Ok(plan.clone()),
            Ok(Err(wrong)) => reason = wrong,
            Err(error) => reason = error.to_string(),
        }
    }
    Err(reason)
}
