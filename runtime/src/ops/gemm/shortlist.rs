//! Finds the cost model's choice quickly, by modelling only the candidates that a cheap lower bound cannot rule out.

use super::candidates::{self, Choice, Problem};
use crate::GemmVariant;
use crate::device::DeviceDescription;

/// The fastest of [`candidates::estimates`]. The first wins a tie.
pub(super) fn select(
    problem: &Problem,
    device: &DeviceDescription,
    variants: &'static [GemmVariant],
) -> Option<Choice> {
    // With the number of K-splits fixed, computing the bounds costs as much as the exhaustive search.
    if problem.split.is_some() {
        let estimates = candidates::estimates(problem, device, variants);
        return estimates.iter().min_by(|a, b| a.us.total_cmp(&b.us)).map(|estimate| estimate.choice);
    }
    let contenders = candidates::contenders(problem, device, variants);
    let mut bounds = Vec::with_capacity(8 * contenders.len());
    let mut likeliest = (f64::INFINITY, 0);
    for contender in &contenders {
        contender.bound_splits(|split, floor_us| {
            if floor_us < likeliest.0 {
                likeliest = (floor_us, bounds.len());
            }
            bounds.push((floor_us, contender, split));
        });
    }
    // The candidate with the least bound is usually the winner or near it, so its time rules out nearly all others.
    let &(_, contender, split) = bounds.get(likeliest.1)?;
    let mut best = (contender.us(split), likeliest.1);
    for (at, &(floor_us, contender, split)) in bounds.iter().enumerate() {
        if floor_us <= best.0 && at != likeliest.1 {
            // The index breaks a tie in favour of the first candidate.
            let next = (contender.us(split), at);
            best = if next < best { next } else { best };
        }
    }
    let (_, contender, split) = bounds[best.1];
    Some(contender.choice(split))
}

#[cfg(test)]
mod tests {
    use super::candidates::Reach;
    use super::candidates::tests::{exhaustive, plain};
    use super::*;
    use crate::ops::stock::gemm_variants;
    use crate::select::Estimate;
    use crate::{Accumulation, DType};

    /// Typical, empty and oversized GEMMs, each plain and with other settings, on four GPUs and one of 3 SMs.
    fn for_each_problem(mut check: impl FnMut(&Problem, &DeviceDescription)) {
        use DeviceDescription as Card;
        let cards = [Card::h100(), Card::h200(), Card::a100(), Card::rtx3090(), Card { sm_count: 3, ..Card::h100() }];
        let tokens = [1, 16, 128, 512, 1000, 4096, 32768];
        let weights = [[33, 640], [576, 2048], [768, 3072], [4096, 4096], [14336, 4096], [50257, 768], [7168, 18432]];
        let shapes =
            tokens.iter().flat_map(|&t| weights.iter().flat_map(move |&[n, k]| [[t, n, k], [t, k, n], [n, k, t]]));
        let precisions = [
            (DType::BF16, Accumulation::Promoted),
            (DType::E4M3, Accumulation::Promoted),
            (DType::E4M3, Accumulation::Fast),
        ];
        let usual = shapes.flat_map(|shape| precisions.map(|(input, accumulation)| (shape, input, accumulation)));
        // Multiplicative hashes, scaled to sizes of 1 to 2^14 with every alignment.
        let size = |seed: u64| ((seed.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 50 >> (seed % 11)) + 1) as usize;
        let odd = (0..200).map(|at| ([0, 1, 2].map(|axis| size(3 * at + axis)), DType::BF16, Accumulation::Promoted));
        let extremes = [[0, 8, 8], [8, 8, 0], [1; 3], [256, 256, 65536], [1 << 21, 1 << 21, 64], [1 << 30; 3]];
        let extremes = extremes.map(|shape| (shape, DType::BF16, Accumulation::Promoted));
        let reach = |bits: usize| Reach { row_major: bits & 1 != 0, col_major: bits & 2 != 0 };
        for (at, (shape, input, accumulation)) in usual.chain(odd).chain(extremes).enumerate() {
            let plain = plain(shape, input, accumulation);
            let other = Problem {
                planes: [1 + at % 7; 3],
                fuses: at % 3 == 0,
                output: DType::F32,
                reach: [at, at >> 2, at >> 4].map(reach),
                swap: (at % 5 < 2).then_some(at % 5 == 0),
                ..plain
            };
            for card in &cards {
                check(&plain, card);
                check(&other, card);
            }
        }
    }

    #[test]
    fn the_choice_is_the_exhaustive_one() {
        for_each_problem(|problem, card| {
            assert_eq!(select(problem, card, gemm_variants()), Some(exhaustive(problem, card)), "{problem:?}");
        });
    }

    #[test]
    fn every_candidate_has_a_bound_that_is_not_above_its_time() {
        for_each_problem(|problem, card| {
            let mut bounds = Vec::new();
            for contender in candidates::contenders(problem, card, gemm_variants()) {
                contender.bound_splits(|split, floor_us| bounds.push((floor_us, contender.choice(split))));
            }
            let estimates = candidates::estimates(problem, card, gemm_variants());
            assert_eq!(bounds.len(), estimates.len());
            for ((floor_us, bounded), Estimate { choice, us, .. }) in bounds.into_iter().zip(estimates) {
                assert!(bounded == choice && floor_us <= us, "{floor_us} > {us} for {problem:?} on {}", card.name);
            }
        });
    }
}
