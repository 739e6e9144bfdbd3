//! Times sides against each other. A GPU throttles within seconds, so their replays are interleaved.

use std::time::Duration;

pub use tilewright::timing::{REPLAY_SECONDS, median, medians, replay, turns};
use tilewright::{Graph, Result, Stream};

use crate::harness::problem::Problem;
use crate::harness::side::{Operands, Side};

/// Launches overlap their neighbours, so a replay has several, unless it would then outlast `LONG_REPLAY_SECONDS`.
const MIN_LAUNCHES: usize = 4;
const LONG_REPLAY_SECONDS: f64 = 4e-3;
const MAX_LAUNCHES: usize = 1024;

/// The median microseconds of one launch of each side.
pub(crate) fn interleave(stream: &Stream, problem: &Problem, sides: &[&Side], budget: Duration) -> Result<Vec<f64>> {
    let Some(first) = sides.first() else { return Ok(Vec::new()) };
    let laps = laps(stream, problem.sets(), first)?;
    let graphs = sides.iter().map(|side| side.capture(stream, problem.sets(), laps)).collect::<Result<Vec<_>>>()?;
    medians(stream, &graphs, laps * problem.sets().len(), budget)
}

/// The median microseconds of one launch of each side, on sets of its own.
pub(crate) fn interleave_apart(stream: &Stream, sides: &[(&Side, &[Operands])], budget: Duration) -> Result<Vec<f64>> {
    let (mut graphs, mut launches) = (Vec::new(), Vec::new());
    for &(side, sets) in sides {
        let laps = laps(stream, sets, side)?;
        graphs.push(side.capture(stream, sets, laps)?);
        launches.push((laps * sets.len()) as f64);
    }
    Ok(medians(stream, &graphs, 1, budget)?.into_iter().zip(launches).map(|(us, launches)| us / launches).collect())
}

/// How many times a graph should go through the sets.
pub(crate) fn laps(stream: &Stream, sets: &[Operands], side: &Side) -> Result<usize> {
    if stream.device().description().is_simulated {
        return Ok(1);
    }
    let (lap_seconds, sets) = (replay(stream, &[side.capture(stream, sets, 1)?], 2)?[0][1], sets.len());
    let laps = ((REPLAY_SECONDS / lap_seconds).ceil() as usize).min(MAX_LAUNCHES / sets);
    Ok(laps.max(MIN_LAUNCHES.div_ceil(sets).min((LONG_REPLAY_SECONDS / lap_seconds).ceil() as usize)))
}

/// The seconds of one replay of `graph`. With `warms`, an untimed replay runs first to hide the launch latency.
pub(crate) fn turn(stream: &Stream, graph: &Graph, warms: bool) -> Result<f64> {
    warms.then(|| graph.launch()).transpose()?;
    let start = stream.event()?;
    graph.launch()?;
    Ok(stream.event()?.since(&start)?.as_secs_f64())
}

/// The side that is quickest, of those that launch. Their graphs take turns, and each one's best replay counts.
pub(crate) fn quickest<'a>(
    stream: &Stream,
    sets: &[Operands],
    sides: impl Iterator<Item = Side<'a>>,
) -> Result<Option<Side<'a>>> {
    let sides: Vec<_> = sides.filter(|side| side.launch(stream, &sets[0]).is_ok()).collect();
    let Some(first) = sides.first() else { return Ok(None) };
    let laps = laps(stream, sets, first)?.div_ceil(4);
    let graphs = sides.iter().map(|side| side.capture(stream, sets, laps)).collect::<Result<Vec<_>>>()?;
    let best = replay(stream, &graphs, 4)?.into_iter().map(|seconds| seconds.into_iter().fold(f64::INFINITY, f64::min));
    Ok(best.zip(sides).min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, side)| side))
}

/// The median microseconds of a turn of each of `sides` contestants. `turn` runs one of them, and gives its seconds.
pub(crate) fn take_turns<E>(
    sides: usize,
    rounds: usize,
    mut turn: impl FnMut(usize) -> Result<f64, E>,
) -> Result<Vec<f64>, E> {
    let mut seconds = vec![Vec::new(); sides];
    for side in (0..rounds).flat_map(|round| turns(sides, round)) {
        seconds[side].push(turn(side)?);
    }
    // Discard the first fifth of the rounds, when the GPU is still cool.
    Ok(seconds.iter_mut().map(|seconds| 1e6 * median(&mut seconds[rounds / 5..])).collect())
}

/// Captures a graph that runs `work` on every set, `laps` times over.
pub(crate) fn repeated<T>(stream: &Stream, sets: &[T], laps: usize, work: impl Fn(&T) -> Result<()>) -> Result<Graph> {
    stream.capture(|| (0..laps).flat_map(|_| sets).try_for_each(&work))
}
