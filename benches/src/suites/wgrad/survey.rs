//! Quick timings of many candidates, against which the cost model is fitted and judged. Results are not checked.

use std::time::Duration;

use tilewright::{Candidate, Result, WgradVariant};

use super::WgradProblem;
use crate::harness::timing;

/// A graph has at least this many launches, so that they overlap as in a model's backward pass.
const MIN_LAUNCHES: usize = 4;

/// A candidate with its rank, and its median microseconds.
type Sample = (usize, Candidate<WgradVariant>, Result<f64>);

impl WgradProblem {
    /// Times the first `most` candidates that pass `is_wanted`.
    pub fn survey(
        &self,
        most: usize,
        mut is_wanted: impl FnMut(&Candidate<WgradVariant>) -> bool,
    ) -> Result<Vec<Sample>> {
        let (first, stream) = (&self.sets[0], self.sets[0].d.device().stream());
        let ranked = self.wgrad(first, &stream).explain(&first.d)?.candidates.into_iter().enumerate();
        let candidates: Vec<_> = ranked.filter(|(_, candidate)| is_wanted(candidate)).take(most).collect();
        stream.device().load(candidates.iter().filter_map(|(_, candidate)| candidate.variant.compiled));
        let (laps, mut graphs) = (MIN_LAUNCHES.div_ceil(self.sets.len()), Vec::new());
        let mut capture = |candidate| {
            let plan = self.wgrad(first, &stream).choosing(candidate).plan(&first.d)?;
            graphs.push(self.side(plan.into()).capture(&stream, &self.sets, laps)?);
            Ok(graphs.len() - 1)
        };
        let places: Vec<Result<usize>> = candidates.iter().map(|(_, candidate)| capture(candidate)).collect();
        let times = timing::medians(&stream, &graphs, laps * self.sets.len(), Duration::ZERO)?;
        let samples = candidates.into_iter().zip(places);
        Ok(samples.map(|((rank, candidate), place)| (rank, candidate, place.map(|place| times[place]))).collect())
    }
}
