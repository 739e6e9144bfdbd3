//! The cuBLASLt peer: finds its fastest correct algorithm for a problem.

mod bindings;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tilewright::reference::Report;
use tilewright::{Device, Error, Result, Stream};

pub(crate) use self::bindings::Algorithm;
use self::bindings::CublasLt;
use crate::harness::problem::Problem;
use crate::harness::side::{Operands, Side};
use crate::harness::timing;

/// An algorithm that is this much slower than the best in a brief trial is not timed further.
const FINALIST_REACH: f64 = 1.12;

/// cuBLASLt, opened on a GPU.
pub struct Peer(pub(crate) Arc<CublasLt>);

impl Peer {
    /// Its name in reports.
    pub const NAME: &str = "cublaslt";

    /// Looks for cuBLASLt on the loader's path, and then under `CUDA_HOME`, `CUDA_PATH` and `/usr/local/cuda`.
    pub fn open(device: &Device) -> Result<Self> {
        CublasLt::open(device).map(Self)
    }

    /// The library's version, such as `13.1.0`.
    pub fn version(&self) -> &str {
        &self.0.version
    }

    /// The path that the library was loaded from.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// A side for each of the heuristic's top algorithms that launches on this problem. There is at least one.
    pub fn sides(&self, stream: &Stream, problem: &Problem) -> Result<Vec<Side<'static>>> {
        let (case, first) = (problem.case(), &problem.sets()[0]);
        let (tensors, accumulation) = ([&first.a, &first.b, &first.d], case.precision.accumulation());
        let algorithms = self.0.algorithms(tensors, case.layouts, first.scales.as_ref(), accumulation)?;
        let side = |algorithm: Algorithm| {
            Side::new(Self::NAME, move |stream, Operands { a, b, d, .. }| algorithm.launch(stream, [a, b, d]))
        };
        let mut reason = format!("it has no algorithm for {} in {}", case.name(), case.precision);
        let mut sides: Vec<_> = algorithms.into_iter().map(side).collect();
        sides.retain(|side| side.launch(stream, first).map_err(|error| reason = error.to_string()).is_ok());
        if sides.is_empty() { Err(Error::library("cuBLASLt", reason)) } else { Ok(sides) }
    }

    /// The fastest of [`Self::sides`] whose result is correct, found in about `budget`.
    pub fn fastest(&self, stream: &Stream, problem: &Problem, budget: Duration) -> Result<Side<'static>> {
        let (case, sides) = (problem.case(), self.sides(stream, problem)?);
        let laps = timing::laps(stream, problem.sets(), &sides[0])?.div_ceil(4);
        let graphs = sides.iter().map(|side| side.capture(stream, problem.sets(), laps)).collect::<Result<Vec<_>>>()?;
        let quickest = |seconds: Vec<f64>| seconds.into_iter().fold(f64::INFINITY, f64::min);
        let mut ranked: Vec<_> = timing::replay(stream, &graphs, 3)?.into_iter().map(quickest).zip(sides).collect();
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        let finalists = ranked.partition_point(|(seconds, _)| *seconds <= FINALIST_REACH * ranked[0].0);
        if finalists > 1 {
            let sides: Vec<_> = ranked[..finalists].iter().map(|(_, side)| side).collect();
            let times = timing::interleave(stream, problem, &sides, budget)?;
            ranked.iter_mut().zip(times).for_each(|(entry, us)| entry.0 = us);
            ranked[..finalists].sort_by(|a, b| a.0.total_cmp(&b.0));
        }
        let mut reason = String::new();
        for (_, side) in ranked {
            let report = problem.check(stream, &side)?;
            if is_the_same_product(&report) {
                return Ok(side);
            }
            reason = format!("its result for {} in {} is wrong: {report}", case.name(), case.precision);
        }
        Err(Error::library("cuBLASLt", reason))
    }
}

/// A looser check for the peer, which may round split-K's partial sums to the output's type.
pub(crate) fn is_the_same_product(report: &Report) -> bool {
    let is_finite = report.worst.is_none_or(|worst| worst.error.is_finite());
    report.passed || (is_finite && report.rms_relative_error <= report.rms_limit.map_or(0.05, |limit| 4.0 * limit))
}
