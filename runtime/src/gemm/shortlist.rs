//! The model's choice in a fraction of the time: every kernel is weighed at two splits, and only the best few at all.

use std::{ptr, slice};

use super::select::{self, Choice, Problem};
use crate::{DeviceDescription, GemmVariant};

/// No split, and as many parts as are usually worth having.
const PROBES: [u32; 2] = [1, 11];
const LENGTH: usize = 5;

/// What [`select::select`] finds, or rarely something that is modelled to be a little slower.
pub(super) fn select<'a>(
    problem: &Problem,
    device: &DeviceDescription,
    variants: &'a [GemmVariant],
) -> Option<Choice<'a>> {
    if problem.split.is_some() || variants.len() <= LENGTH {
        return select::select(problem, device, variants);
    }
    let mut shortlist: Vec<(f64, Choice<'a>)> = Vec::with_capacity(2 * LENGTH + 1);
    let mut best: Option<(f64, Choice<'a>)> = None;
    let mut consider = |us: f64, choice| {
        if best.is_none_or(|(least, _)| us < least) {
            best = Some((us, choice));
        }
    };
    for parts in PROBES {
        select::weigh(&Problem { split: Some(parts), ..*problem }, device, variants, |us, choice, _| {
            let is_same =
                |other: &Choice<'_>| ptr::eq(other.variant, choice.variant) && other.transposed == choice.transposed;
            if !shortlist.iter().any(|(least, other)| is_same(other) && *least <= us) {
                shortlist.retain(|(_, other)| !is_same(other));
                shortlist.insert(shortlist.partition_point(|(other, _)| *other <= us), (us, choice));
                shortlist.truncate(LENGTH);
            }
        });
    }
    for (_, Choice { variant, transposed, .. }) in shortlist {
        let problem = Problem { swap: Some(transposed), ..*problem };
        select::weigh(&problem, device, slice::from_ref(variant), |us, choice, _| consider(us, choice));
    }
    best.map(|(_, choice)| choice)
}

#[cfg(test)]
mod tests {
    use crate::bench::{Suite, random_cases};
    use crate::{DType, DeviceDescription, Gemm, Tensor};

    #[test]
    fn the_shortlist_loses_next_to_nothing() {
        let mut losses = Vec::new();
        for case in Suite::Dense.cases().into_iter().chain(random_cases(1).take(400)) {
            let ([m, n, k], dtype) = (case.shape, case.precision.dtype());
            let [a, b, d] = [(dtype, [m, k]), (dtype, [n, k]), (DType::BF16, [m, n])]
                .map(|(dtype, shape)| Tensor::placeholder(dtype, shape).unwrap());
            let device = DeviceDescription { is_simulated: true, ..DeviceDescription::h100() };
            let explanation =
                Gemm::new(&a, &b.t()).accumulation(case.precision.accumulation()).explain_for(&d, &device);
            let times: Vec<_> = explanation.unwrap().candidates.iter().map(|it| it.modelled_us).collect();
            losses.push(times[0] / times.iter().copied().fold(f64::INFINITY, f64::min) - 1.0);
        }
        let (mean, worst) = (losses.iter().sum::<f64>() / losses.len() as f64, losses.into_iter().fold(0.0, f64::max));
        println!("mean {mean}, worst {worst}");
        assert!(mean < 0.002 && worst < 0.05, "a mean loss of {mean}, and {worst} at worst");
    }
}
