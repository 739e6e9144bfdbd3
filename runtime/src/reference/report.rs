//! The verdict of a check.

use std::fmt;

/// One element of a result, beside the reference.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Comparison {
    /// Its place in the batch, or 0.
    pub batch: usize,
    /// Its row.
    pub row: usize,
    /// Its column.
    pub col: usize,
    /// What the result holds.
    pub found: f64,
    /// The reference's value, not rounded.
    pub expected: f64,
    /// The distance between the two: 0 for a NaN, infinity or saturated value that is due, and infinite for a NaN or
    /// infinity that is not.
    pub error: f64,
    /// The largest error that a right result can have here.
    pub bound: f64,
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
    /// How many the result has.
    pub total: usize,
    /// How many were outside their bounds.
    pub failed: usize,
    /// The element with the largest error for its bound, unless the result is empty.
    pub worst: Option<Comparison>,
    /// The root mean square of the errors over that of the reference, for the finite elements.
    pub rms_relative_error: f64,
    /// The most that this was allowed to be, if it was judged.
    pub rms_limit: Option<f64>,
    /// Whether the amax is right, if the product has one.
    pub amax_passed: Option<bool>,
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
        write!(f, "; RMS relative error {:.2e}", self.rms_relative_error)?;
        if let Some(limit) = self.rms_limit {
            write!(f, " (limit {limit:.2e})")?;
        }
        if let Some(Comparison { batch, row, col, found, expected, error, bound }) = self.worst {
            let batch = if batch == 0 { String::new() } else { format!("{batch}, ") };
            write!(
                f,
                "; worst [{batch}{row}, {col}]: {found:.6e} for {expected:.6e}, error {error:.2e}, bound {bound:.2e}"
            )?;
        }
        if let Some(passed) = self.amax_passed {
            write!(f, "; the amax is {}", if passed { "right" } else { "WRONG" })?;
        }
        Ok(())
    }
}
