//! The verdict of a check.

use std::fmt;

use super::fusion::AmaxRange;

/// One element of a result, beside the reference.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Comparison {
    /// The element's batch index, or 0.
    pub batch: usize,
    /// The element's row.
    pub row: usize,
    /// The element's column.
    pub col: usize,
    /// What the result holds.
    pub found: f64,
    /// The reference's value, not rounded. For an 8-bit output it saturates, as the result must.
    pub expected: f64,
    /// `|found - expected|`. It is 0 for an expected NaN or infinity, and infinite for an unexpected one.
    pub error: f64,
    /// The largest error that a right result can have here.
    pub bound: f64,
}

impl Comparison {
    fn share_of_bound(&self) -> f64 {
        if self.error == 0.0 { 0.0 } else { self.error / self.bound }
    }
}

/// What a check found.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[must_use = "a check that failed is a report, not an error"]
pub struct Report {
    /// Whether the result is right.
    pub passed: bool,
    /// How many elements were compared.
    pub checked: usize,
    /// How many elements the result has.
    pub total: usize,
    /// How many of the compared elements were outside their bounds.
    pub failed: usize,
    /// How many elements correctly saturated or overflowed.
    pub(super) out_of_range: usize,
    /// The element with the largest ratio of error to bound, unless the result is empty.
    pub worst: Option<Comparison>,
    /// The RMS of the errors divided by the RMS of the reference, over the finite elements.
    pub rms_relative_error: f64,
    /// The limit on `rms_relative_error`, if one was applied.
    pub rms_limit: Option<f64>,
    /// Whether the amax is correct, if the GEMM has one.
    pub amax_passed: Option<bool>,
    pub(super) amax_range: AmaxRange,
}

impl Report {
    pub(super) fn empty() -> Self {
        Self {
            passed: true,
            checked: 0,
            total: 0,
            failed: 0,
            out_of_range: 0,
            worst: None,
            rms_relative_error: 0.0,
            rms_limit: None,
            amax_passed: None,
            amax_range: AmaxRange::default(),
        }
    }

    /// Counts one element, which is the worst so far if it is the first wrong one, or has used more of its bound.
    pub(super) fn add(&mut self, comparison: Comparison, is_right: bool) {
        if Some((!is_right, comparison.share_of_bound())) > self.badness() {
            self.worst = Some(comparison);
        }
        self.passed &= is_right;
        self.checked += 1;
        self.failed += usize::from(!is_right);
    }

    fn badness(&self) -> Option<(bool, f64)> {
        self.worst.map(|worst| (self.failed > 0, worst.share_of_bound()))
    }

    /// Counts one element whose expected value and bound are known.
    pub(super) fn compare(&mut self, [batch, row, col]: [usize; 3], found: f64, [expected, bound]: [f64; 2]) {
        let is_due = found == expected || (found.is_nan() && expected.is_nan());
        // `min` turns a NaN into infinity.
        let error = if is_due { 0.0 } else { (found - expected).abs().min(f64::INFINITY) };
        let passed = is_due || (error.is_finite() && error <= bound);
        self.add(Comparison { batch, row, col, found, expected, error, bound }, passed);
    }

    /// Merges the report on another part of the result. The RMS error is that of the worse part.
    pub(super) fn merge(&mut self, other: Self) {
        if other.badness() > self.badness() {
            self.worst = other.worst;
        }
        let rms = |report: &Self| {
            (report.rms_limit.map(|limit| report.rms_relative_error / limit), report.rms_relative_error)
        };
        if rms(&other) > rms(self) {
            (self.rms_relative_error, self.rms_limit) = (other.rms_relative_error, other.rms_limit);
        }
        self.passed &= other.passed;
        self.amax_range = self.amax_range.merge(other.amax_range);
        self.out_of_range += other.out_of_range;
        (self.checked, self.total, self.failed) =
            (self.checked + other.checked, self.total + other.total, self.failed + other.failed);
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { checked, total, failed, .. } = *self;
        write!(f, "{}: ", if self.passed { "passed" } else { "FAILED" })?;
        match failed {
            0 if checked == total => write!(f, "all {total} elements are within their bounds")?,
            0 => write!(f, "{checked} sampled elements of {total} are within their bounds")?,
            _ => write!(f, "{failed} of the {checked} elements checked are outside their bounds")?,
        }
        if self.out_of_range > 0 {
            write!(f, "; {} exceed the range of the output's type", self.out_of_range)?;
        }
        write!(f, "; RMS relative error {:.2e}", self.rms_relative_error)?;
        if let Some(limit) = self.rms_limit {
            write!(f, " (limit {limit:.2e})")?;
        }
        if let Some(Comparison { batch, row, col, found, expected, error, bound }) = self.worst {
            let batch = if batch == 0 { String::new() } else { format!("{batch}, ") };
            write!(f, "; worst [{batch}{row}, {col}]: found {found:.6e}, expected {expected:.6e}, ")?;
            write!(f, "error {error:.2e}, bound {bound:.2e}")?;
        }
        if let Some(passed) = self.amax_passed {
            write!(f, "; the amax is {}", if passed { "right" } else { "WRONG" })?;
        }
        Ok(())
    }
}
