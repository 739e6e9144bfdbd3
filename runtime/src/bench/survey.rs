//! Quick timings of many candidates, against which the cost model is fitted and judged. Results are not checked.

use std::time::Duration;

use super::{Case, Precision, Problem, Side, timing};
use crate::{GemmVariant, Result};

/// A graph has at least this many launches, so that they overlap as in a model's chain of products.
const LEAST_LAUNCHES: usize = 4;

/// One way to compute a case, and its time.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Sample {
    /// The variant.
    pub variant: &'static GemmVariant,
    /// Whether it computed the transposed product.
    pub swapped: bool,
    /// The parts of its last tiles.
    pub split: u32,
    /// The median time of a launch.
    pub us: f64,
}

/// Times the selector's choice, which comes first, and then at most `most` others: the best few of each variant that
/// is modelled to be within a factor of `reach`.
pub fn survey(problem: &Problem, reach: f64, most: usize) -> Result<Vec<Sample>> {
    let first = &problem.sets()[0];
    let stream = first.d.device().stream();
    let ranked = problem.gemm(first, &stream).ranked(&first.d)?;
    let mut samples: Vec<Sample> = Vec::new();
    for allowed in 1..=3 {
        for &(variant, swapped, split, modelled_us) in &ranked {
            let siblings = || samples.iter().filter(|it| it.variant.name == variant.name && it.swapped == swapped);
            let is_new = siblings().count() < allowed && siblings().all(|it| it.split != split);
            if is_new && modelled_us <= reach * ranked[0].3 && samples.len() <= most && problem.case().suits(variant) {
                samples.push(Sample { variant, swapped, split, us: 0.0 });
            }
        }
    }
    stream.device().load(samples.iter().filter_map(|sample| sample.variant.compiled));
    let side = |sample: &Sample| {
        let gemm = problem.gemm(first, &stream).variant(sample.variant.name);
        let plan = gemm.swap_operands(sample.swapped).split(sample.split).plan(&first.d)?;
        Ok(Side::new(sample.variant.name, move |stream, set| problem.gemm(set, stream).launch(&plan, &set.d)))
    };
    let sides = samples.iter().map(side).collect::<Result<Vec<_>>>()?;
    let laps = LEAST_LAUNCHES.div_ceil(problem.sets().len());
    let times = timing::interleave_laps(&stream, problem, &sides.iter().collect::<Vec<_>>(), laps, Duration::ZERO)?;
    Ok(samples.into_iter().zip(times).map(|(sample, us)| Sample { us, ..sample }).collect())
}

/// Seeded cases, log-uniform in M from 1 to 8192 and in N and K from 256 to 16384, of up to 0.3 TFLOP.
pub fn random_cases(seed: u64) -> impl Iterator<Item = Case> {
    let mut state = seed.wrapping_mul(0x9E37_79B9_7F4A_7C15) | 1;
    let mut size = move |least: f64, most: f64, step: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        ((least * (most / least).powf((state >> 11) as f64 / (1u64 << 53) as f64)) as usize).next_multiple_of(step)
    };
    let shapes =
        std::iter::repeat_with(move || [size(1.0, 8192.0, 1), size(256.0, 16384.0, 8), size(256.0, 16384.0, 16)]);
    let cases = shapes.zip(Precision::ALL.into_iter().cycle()).map(|(shape, precision)| Case::new(shape, precision));
    // Smaller ones would need thousands of sets of inputs to leave the L2.
    cases.filter(|case| case.flops() <= 3e11 && (case.shape[0] + case.shape[1]) * case.shape[2] >= 1 << 19)
}
