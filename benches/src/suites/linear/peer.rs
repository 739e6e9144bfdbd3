//! cuBLASLt's GEMMs of a linear layer in bf16. It has no grouped GEMM, so equal experts run as a batch.

use std::time::Duration;

use tilewright::recipe::Pass;
use tilewright::{Accumulation, Error, Graph, Result, Tensor};

use super::operands::{Operands, factors};
use crate::harness::case::Case;
use crate::harness::timing;
use crate::peers::cublaslt::{Algorithm, Peer};

/// The tolerance on relative RMS error, as cuBLASLt may round split-K's partial sums to bf16.
const MAX_DISTANCE: f64 = 0.05;

/// A, B and D of a pass, with one batch entry for each expert.
fn batches(set: &Operands, pass: Pass) -> Result<[Tensor; 3]> {
    let groups = set.case.groups();
    let batch = |tensor: &Tensor| {
        let cols = tensor.shape()[tensor.shape().len() - 1];
        tensor.reshape([groups, tensor.len() / groups / cols, cols])
    };
    let [x, w, dy] = &set.inputs;
    let [a, b] = factors(pass, [batch(x)?, batch(w)?, batch(dy)?]);
    Ok([a, b, batch(set.output(pass))?])
}

/// A graph of the fastest of cuBLASLt's top algorithms whose result is near `expected`.
pub(super) fn fastest(peer: &Peer, sets: &[Operands], laps: usize, pass: Pass, expected: &[f64]) -> Result<Graph> {
    let (first, stream) = (&sets[0], &sets[0].stream);
    let layouts = Case::layouts_of(pass);
    let launch = |algorithm: &Algorithm, set: &Operands| algorithm.launch(stream, batches(set, pass)?.each_ref());
    let mut graphs = Vec::new();
    for algorithm in peer.0.algorithms(batches(first, pass)?.each_ref(), layouts, None, Accumulation::Promoted)? {
        match first.sample(pass, || launch(&algorithm, first)) {
            Ok(found) if first.distance(pass, &found, expected) <= MAX_DISTANCE => {
                graphs.push(timing::repeated(stream, sets, laps, |set| launch(&algorithm, set))?);
            }
            Ok(_) | Err(Error::Library { .. }) => {}
            Err(error) => return Err(error),
        }
    }
    let times = timing::medians(stream, &graphs, 1, Duration::ZERO)?;
    let fastest = times.into_iter().zip(graphs).min_by(|a, b| a.0.total_cmp(&b.0));
    fastest.map(|(_, graph)| graph).ok_or_else(|| {
        let [m, n, k] = first.case.shape(pass);
        Error::library("cuBLASLt", format!("none of its algorithms gave our result for {m}x{n}x{k}"))
    })
}
