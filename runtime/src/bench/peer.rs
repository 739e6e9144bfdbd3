//! cuBLASLt at its best.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::{Operands, Problem, Side, timing};
use crate::backend::cuda::cublaslt::CublasLt;
use crate::reference::Report;
use crate::{Device, Error, Result, Stream};

/// The vendor's library, started on a GPU.
pub struct Peer(pub(super) Arc<CublasLt>);

impl Peer {
    /// Its name in reports.
    pub const NAME: &str = "cublaslt";

    /// Looks for cuBLASLt on the loader's path, and then under `CUDA_HOME`, `CUDA_PATH` and `/usr/local/cuda`.
    pub fn open(device: &Device) -> Result<Self> {
        CublasLt::open(device).map(Self)
    }

    /// As in `13.1.0`.
    pub fn version(&self) -> &str {
        &self.0.version
    }

    /// The name that it was loaded by.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// The fastest of its first heuristics that computes the problem, found in about `budget`.
    pub fn fastest(&self, stream: &Stream, problem: &Problem, budget: Duration) -> Result<Side<'static>> {
        let (case, first) = (problem.case(), &problem.sets()[0]);
        let (tensors, accumulation) = ([&first.a, &first.b, &first.d], case.precision.accumulation());
        let algorithms = self.0.algorithms(tensors, case.layouts, first.scales.as_ref(), accumulation)?;
        let side = |algorithm: crate::backend::cuda::cublaslt::Algorithm| {
            Side::new(Self::NAME, move |stream, Operands { a, b, d, .. }| algorithm.launch(stream, [a, b, d]))
        };
        let mut reason = format!("it has no algorithm for {} in {}", case.name(), case.precision);
        let mut sides: Vec<_> = algorithms.into_iter().map(side).collect();
        sides.retain(|side| side.launch(stream, first).map_err(|error| reason = error.to_string()).is_ok());

        let times = timing::interleave(stream, problem, &sides.iter().collect::<Vec<_>>(), budget)?;
        let mut ranked: Vec<_> = times.into_iter().zip(sides).collect();
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        for (_, side) in ranked {
            let report = problem.check(stream, |set| side.launch(stream, set))?;
            if is_the_same_product(&report) {
                return Ok(side);
            }
            reason = format!("its result for {} in {} is wrong: {report}", case.name(), case.precision);
        }
        Err(Error::Library { library: "cuBLASLt", reason })
    }
}

/// The peer is not held to our bounds: it may round the parts of a split sum to the output's type.
pub(super) fn is_the_same_product(report: &Report) -> bool {
    let is_finite = report.worst.is_none_or(|worst| worst.error.is_finite());
    report.passed || (is_finite && report.rms_relative_error <= report.rms_limit.map_or(0.05, |limit| 4.0 * limit))
}
