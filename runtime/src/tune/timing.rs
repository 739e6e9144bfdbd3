//! Times CUDA graphs against each other. A GPU throttles within seconds, so their replays are interleaved.

use std::time::Duration;

use crate::device::{Graph, Stream};
use crate::error::Result;

/// A replay should last this long, so that the few microseconds between two graphs do not count.
pub const REPLAY_SECONDS: f64 = 2e-3;
const MIN_ROUNDS: usize = 5;

/// The median microseconds per launch of each graph. Every graph holds `launches` launches.
pub fn medians(stream: &Stream, graphs: &[Graph], launches: usize, budget: Duration) -> Result<Vec<f64>> {
    // The simulator is slow and never throttles, so one replay is timed.
    if stream.device().description().is_simulated {
        return Ok(replay(stream, graphs, 1)?.iter().map(|seconds| seconds[0] * 1e6 / launches as f64).collect());
    }
    // A graph's first replay also uploads it.
    let round_seconds: f64 = replay(stream, graphs, 2)?.iter().map(|seconds| seconds[1]).sum();
    let rounds = ((budget.as_secs_f64() / round_seconds.max(REPLAY_SECONDS)) as usize).max(MIN_ROUNDS);
    // Discard the first fifth of the rounds, when the GPU is still cool.
    let settled = |mut seconds: Vec<f64>| median(&mut seconds[rounds / 5..]) * 1e6 / launches as f64;
    Ok(replay(stream, graphs, rounds)?.into_iter().map(settled).collect())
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

/// The order of `sides` contestants in a round. It reverses and rotates, so each has every position equally often.
pub fn turns(sides: usize, round: usize) -> impl Iterator<Item = usize> {
    (0..sides).map(move |turn| (round / 2 + if round.is_multiple_of(2) { turn } else { sides - 1 - turn }) % sides)
}

/// Sorts `values`, and returns their median.
pub fn median(values: &mut [f64]) -> f64 {
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}
