//! The things that are timed against each other.

use super::{Operands, Problem};
use crate::{Graph, Result, Stream};

type Launch<'a> = Box<dyn Fn(&Stream, &Operands) -> Result<()> + 'a>;

/// One way to compute a problem.
pub struct Side<'a> {
    name: String,
    launch: Launch<'a>,
}

impl<'a> Side<'a> {
    /// A side whose `launch` queues the whole operation on the stream that it is given.
    pub fn new(name: impl Into<String>, launch: impl Fn(&Stream, &Operands) -> Result<()> + 'a) -> Self {
        Self { name: name.into(), launch: Box::new(launch) }
    }

    /// The stock GEMM, with this variant or else the selector's. It is named for the variant.
    pub fn stock(problem: &'a Problem, variant: Option<&str>) -> Result<Self> {
        let first = &problem.sets()[0];
        let stream = first.d.device().stream();
        let gemm = problem.gemm(first, &stream);
        let plan = match variant {
            Some(variant) => gemm.variant(variant).plan(&first.d),
            None => gemm.plan(&first.d),
        }?;
        Ok(Self::new(plan.variant().name, move |stream, set| problem.gemm(set, stream).launch(&plan, &set.d)))
    }

    /// Its name in reports.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Queues it once, on one set.
    pub fn launch(&self, stream: &Stream, set: &Operands) -> Result<()> {
        (self.launch)(stream, set)
    }

    /// A graph of `laps` launches on each set, taking the sets in turn.
    pub fn capture(&self, stream: &Stream, sets: &[Operands], laps: usize) -> Result<Graph> {
        stream.capture(|| (0..laps).flat_map(|_| sets).try_for_each(|set| self.launch(stream, set)))
    }
}
