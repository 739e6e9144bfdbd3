//! Times sides against each other. A card throttles within seconds, so they take turns.

use std::time::Duration;

use super::{Operands, Problem, Side};
use crate::{Graph, Result, Stream};

/// A replay lasts this long, so that the few microseconds between two graphs do not count.
const REPLAY_SECONDS: f64 = 2e-3;
/// Launches overlap their neighbours, so a replay has several, unless it would then outlast `LONG_REPLAY_SECONDS`.
const LEAST_LAUNCHES: usize = 4;
const LONG_REPLAY_SECONDS: f64 = 4e-3;
const MOST_LAUNCHES: usize = 1024;
const LEAST_ROUNDS: usize = 5;

/// The median microseconds of one launch of each side.
pub(super) fn interleave(stream: &Stream, problem: &Problem, sides: &[&Side], budget: Duration) -> Result<Vec<f64>> {
    let Some(first) = sides.first() else { return Ok(Vec::new()) };
    let laps = laps(stream, problem.sets(), first)?;
    let graphs = sides.iter().map(|side| side.capture(stream, problem.sets(), laps)).collect::<Result<Vec<_>>>()?;
    medians(stream, &graphs, laps * problem.sets().len(), budget)
}

/// The median microseconds of one launch of each side, on sets of its own.
pub(super) fn interleave_apart(stream: &Stream, sides: &[(&Side, &[Operands])], budget: Duration) -> Result<Vec<f64>> {
    let (mut graphs, mut launches) = (Vec::new(), Vec::new());
    for &(side, sets) in sides {
        let laps = laps(stream, sets, side)?;
        graphs.push(side.capture(stream, sets, laps)?);
        launches.push((laps * sets.len()) as f64);
    }
    Ok(medians(stream, &graphs, 1, budget)?.into_iter().zip(launches).map(|(us, launches)| us / launches).collect())
}

/// The median microseconds of a launch in each of these graphs, which have `launches` each.
pub(crate) fn medians(stream: &Stream, graphs: &[Graph], launches: usize, budget: Duration) -> Result<Vec<f64>> {
    if is_simulated(stream) {
        return Ok(replay(stream, graphs, 1)?.iter().map(|seconds| seconds[0] * 1e6 / launches as f64).collect());
    }
    // A graph's first replay also uploads it.
    let round_seconds: f64 = replay(stream, graphs, 2)?.iter().map(|seconds| seconds[1]).sum();
    let rounds = ((budget.as_secs_f64() / round_seconds.max(REPLAY_SECONDS)) as usize).max(LEAST_ROUNDS);
    // The first fifth runs on a card that is still cool.
    let settled = |mut seconds: Vec<f64>| median(&mut seconds[rounds / 5..]) * 1e6 / launches as f64;
    Ok(replay(stream, graphs, rounds)?.into_iter().map(settled).collect())
}

/// How many times a graph should go through the sets.
pub(super) fn laps(stream: &Stream, sets: &[Operands], side: &Side) -> Result<usize> {
    if is_simulated(stream) {
        return Ok(1);
    }
    let (lap_seconds, sets) = (replay(stream, &[side.capture(stream, sets, 1)?], 2)?[0][1], sets.len());
    let laps = ((REPLAY_SECONDS / lap_seconds).ceil() as usize).min(MOST_LAUNCHES / sets);
    Ok(laps.max(LEAST_LAUNCHES.div_ceil(sets).min((LONG_REPLAY_SECONDS / lap_seconds).ceil() as usize)))
}

/// The simulator is slow and never throttles, so one launch is timed.
fn is_simulated(stream: &Stream) -> bool {
    stream.device().description().is_simulated
}

/// The seconds of each graph in each round. Nothing waits until all are queued, so the card never rests.
pub fn replay(stream: &Stream, graphs: &[Graph], rounds: usize) -> Result<Vec<Vec<f64>>> {
    let order: Vec<usize> = (0..rounds).flat_map(|round| turns(graphs.len(), round)).collect();
    let mut events = vec![stream.event()?];
    for &index in &order {
        graphs[index].launch()?;
        events.push(stream.event()?);
    }
    let mut seconds = vec![Vec::new(); graphs.len()];
    for (&index, pair) in order.iter().zip(events.windows(2)) {
        seconds[index].push(pair[1].since(&pair[0])?.as_secs_f64());
    }
    Ok(seconds)
}

/// Forwards and then backwards, starting one side later each time, so that every side has every place equally often.
pub fn turns(sides: usize, round: usize) -> impl Iterator<Item = usize> {
    (0..sides).map(move |turn| (round / 2 + if round.is_multiple_of(2) { turn } else { sides - 1 - turn }) % sides)
}

/// Sorts some values, and gives the middle one.
pub fn median(values: &mut [f64]) -> f64 {
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}
