//! What the suites share: a GEMM's data, the sides that compute it, and their timing.

pub(crate) mod case;
pub(crate) mod problem;
pub(crate) mod side;
pub(crate) mod summary;
pub(crate) mod timing;

/// The RMS difference of `found` from `expected`, relative to the RMS of `expected`.
pub(crate) fn relative_error(found: &[f64], expected: &[f64]) -> f64 {
    let errors: f64 = found.iter().zip(expected).map(|(found, expected)| (found - expected).powi(2)).sum();
    (errors / expected.iter().map(|value| value * value).sum::<f64>()).sqrt()
}
