//! The reference's inner loop.

/// The number of independent accumulators, so that an addition need not wait for the one before.
const LANES: usize = 8;

type Lanes = [f64; LANES];

/// The dot product, whose terms are added in the same order on every processor.
pub(super) fn dot(a: &[f64], b: &[f64]) -> f64 {
    let ((a_chunks, a_rest), (b_chunks, b_rest)) = (a.as_chunks(), b.as_chunks());
    let sums = lane_sums(a_chunks, b_chunks);
    a_rest.iter().zip(b_rest).map(|(a, b)| a * b).chain(sums).fold(0.0, |total, term| total + term)
}

fn lane_sums(a: &[Lanes], b: &[Lanes]) -> Lanes {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx") {
        // SAFETY: AVX was detected just above.
        return unsafe { lane_sums_avx(a, b) };
    }
    lane_sums_plain(a, b)
}

fn lane_sums_plain(a: &[Lanes], b: &[Lanes]) -> Lanes {
    let mut sums = [0.0; LANES];
    for (a, b) in a.iter().zip(b) {
        for lane in 0..LANES {
            sums[lane] += a[lane] * b[lane];
        }
    }
    sums
}

/// Below `opt-level = 3`, rustc leaves the plain loop scalar.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
fn lane_sums_avx(a: &[Lanes], b: &[Lanes]) -> Lanes {
    use std::arch::x86_64::{__m256d, _mm256_add_pd, _mm256_mul_pd};
    use std::mem::transmute;

    // SAFETY: both types are eight `f64`s, for which every bit pattern is valid.
    let vectors = |lanes: Lanes| unsafe { transmute::<Lanes, [__m256d; 2]>(lanes) };
    let mut sums = vectors([0.0; LANES]);
    for (&a, &b) in a.iter().zip(b) {
        let (a, b) = (vectors(a), vectors(b));
        for half in 0..2 {
            sums[half] = _mm256_add_pd(sums[half], _mm256_mul_pd(a[half], b[half]));
        }
    }
    // SAFETY: both types are eight `f64`s, for which every bit pattern is valid.
    unsafe { transmute::<[__m256d; 2], Lanes>(sums) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_processors_own_loop_gives_the_bits_of_the_plain_one() {
        let lanes = |step: f64| -> Vec<Lanes> {
            (0..37).map(|at| std::array::from_fn(|lane| ((at * LANES + lane) as f64 * step).tan())).collect()
        };
        let (a, b) = (lanes(0.7), lanes(1.3));
        assert_eq!(lane_sums(&a, &b).map(f64::to_bits), lane_sums_plain(&a, &b).map(f64::to_bits));
    }
}
