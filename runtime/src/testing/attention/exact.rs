//! One head of attention in `f64`, forward and backward, with a bound on each result's error.
//!
//! A kernel rounds the weights, and in the backward pass the scores' gradients, to its input type before it multiplies
//! them. So each term of a sum is off by one rounding, beside the relative `slack` of the arithmetic that made it.

/// The step of the central difference that gives the score function's derivative.
const STEP: f64 = 1.0 / (1 << 20) as f64;

/// The kernels' exponential flushes a weight below this to zero.
const LEAST_WEIGHT: f64 = f32::MIN_POSITIVE as f64;

/// A value, and how far from it a right result may be before its own rounding.
pub(super) type Bounded = [f64; 2];

/// A matrix with a row for each token.
pub(super) type Rows<'a> = Vec<&'a [f64]>;

/// The rounding of an input type.
#[derive(Clone, Copy)]
pub(super) struct Rounding {
    pub relative: f64,
    /// Half of the least subnormal.
    pub absolute: f64,
    pub slack: f64,
}

/// The inputs of one query head of one sequence.
pub(super) struct Head<'a> {
    pub q: Rows<'a>,
    pub k: Rows<'a>,
    pub v: Rows<'a>,
    /// The device's own output, which is an input of its backward pass.
    pub y: Rows<'a>,
    pub dy: Rows<'a>,
    pub scale: f64,
}

/// The results for one query, and its share of those for the keys.
pub(super) struct Results {
    pub y: Vec<Vec<Bounded>>,
    pub log_sums: Vec<Bounded>,
    pub dq: Vec<Vec<Bounded>>,
    pub dk: Vec<Vec<Bounded>>,
    pub dv: Vec<Vec<Bounded>>,
}

fn dot(a: &[f64], b: &[f64]) -> Bounded {
    a.iter().zip(b).fold([0.0; 2], |[sum, magnitude], (a, b)| [sum + a * b, magnitude + (a * b).abs()])
}

fn add_scaled(sums: &mut [Bounded], [factor, error]: Bounded, terms: &[f64]) {
    for ([sum, bound], term) in sums.iter_mut().zip(terms) {
        (*sum, *bound) = (*sum + factor * term, *bound + error * term.abs());
    }
}

impl Head<'_> {
    /// `score` gives the modified score of a query and a key, or `None` if the key is hidden.
    pub fn compute(
        &self,
        size: usize,
        rounding: Rounding,
        mut score: impl FnMut(f64, [usize; 2]) -> Option<f64>,
    ) -> Results {
        let zeros = |rows: usize| vec![vec![[0.0; 2]; size]; rows];
        let (queries, keys, Rounding { relative, absolute, slack }) = (self.q.len(), self.k.len(), rounding);
        let mut results =
            Results { y: zeros(queries), log_sums: Vec::new(), dq: zeros(queries), dk: zeros(keys), dv: zeros(keys) };
        for query in 0..queries {
            let mut seen = Vec::new();
            for key in 0..keys {
                let product = self.scale * dot(self.q[query], self.k[key])[0];
                let Some(value) = score(product, [query, key]).filter(|value| *value != f64::NEG_INFINITY) else {
                    continue;
                };
                let [below, above] = [-STEP, STEP].map(|step| score(product + step, [query, key]).unwrap_or(value));
                seen.push((key, value, (above - below) / (2.0 * STEP)));
            }
            let most = seen.iter().fold(f64::NEG_INFINITY, |most, &(_, value, _)| most.max(value));
            let log_sum = most + seen.iter().map(|&(_, value, _)| (value - most).exp()).sum::<f64>().ln();
            // An error in a score is a relative one in its weight, and grows with the scores' magnitude.
            let drift = slack * (1.0 + if seen.is_empty() { 0.0 } else { log_sum.abs() });
            results.log_sums.push([log_sum, drift]);
            let delta = dot(self.y[query], self.dy[query]);
            for (key, value, derivative) in seen {
                let weight = (value - log_sum).exp();
                let flushed = if weight * (1.0 - drift) < LEAST_WEIGHT { weight } else { 0.0 };
                let rounded = [weight, weight * (relative + drift) + flushed + absolute];
                add_scaled(&mut results.y[query], rounded, self.v[key]);
                add_scaled(&mut results.dv[key], rounded, self.dy[query]);
                let dp = dot(self.dy[query], self.v[key]);
                let (centred, cancelled) = (dp[0] - delta[0], slack * (dp[1] + delta[1]));
                let ds = weight * derivative * centred;
                let error = ds.abs() * (relative + drift)
                    + weight * (derivative.abs() * cancelled + slack * centred.abs())
                    + flushed * (derivative * centred).abs()
                    + absolute;
                add_scaled(&mut results.dq[query], [ds * self.scale, error * self.scale], self.k[key]);
                add_scaled(&mut results.dk[key], [ds * self.scale, error * self.scale], self.q[query]);
            }
        }
        results
    }
}
