//! Compares a buffer with its `expect` array.

use std::fmt;

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::tensor_file::{Encoding, RawArray};

/// An element passes if it is within `atol + rtol * |expected|` of the expected one.
#[derive(Clone, Copy, PartialEq)]
pub struct Tolerance {
    atol: f64,
    rtol: f64,
}

impl Tolerance {
    pub fn new(atol: Option<f64>, rtol: Option<f64>) -> Result<Option<Self>> {
        let tolerance = Self { atol: atol.unwrap_or(0.0), rtol: rtol.unwrap_or(0.0) };
        ensure!(tolerance.atol >= 0.0 && tolerance.rtol >= 0.0, "`atol` and `rtol` cannot be negative");
        Ok(atol.or(rtol).map(|_| tolerance))
    }

    fn bound(self, expected: f64) -> f64 {
        if expected.is_finite() { self.atol + self.rtol * expected.abs() } else { 0.0 }
    }
}

pub struct Expectation {
    array: RawArray,
    /// With none, the bits must be equal.
    pub tolerance: Option<Tolerance>,
}

/// The element whose error is the largest multiple of its tolerance, or with no tolerance, the largest.
#[derive(Clone, Copy, Serialize)]
pub struct Worst {
    index: usize,
    found: f64,
    expected: f64,
    error: f64,
}

/// A buffer's size, and how it compares with its `expect` array after the launch.
#[derive(Serialize)]
pub struct Outcome {
    pub name: String,
    elements: usize,
    /// The number of elements that differ, or `None` if the buffer has no `expect`.
    differing: Option<usize>,
    pub first_difference: Option<usize>,
    worst: Option<Worst>,
    #[serde(skip)]
    is_bitwise: bool,
}

impl Expectation {
    /// `names` are the files of `buffer` and of `array`.
    pub fn new(buffer: &RawArray, mut array: RawArray, tolerance: Option<Tolerance>, names: [&str; 2]) -> Result<Self> {
        let [name, other] = names;
        let holds_bits = matches!(array.encoding, Encoding::Unsigned(bytes) if bytes == buffer.encoding.bytes());
        if tolerance.is_none() || holds_bits && (array.is_opaque || matches!(buffer.encoding, Encoding::Float(_))) {
            (array.encoding, array.is_opaque) = (buffer.encoding, buffer.is_opaque);
        }
        if tolerance.is_some() {
            let (has, wants) = (buffer.chunks().len(), array.chunks().len());
            ensure!(has == wants, "{name} holds {has} elements, but {other} holds {wants}");
            ensure!(!buffer.is_opaque, "{name} does not say whether it holds bf16 or fp8; give the buffer a `type`");
            ensure!(!array.is_opaque, "{other} does not name its type, which differs from {name}'s; save it as f32");
        } else {
            let (has, wants) = (buffer.elements.len(), array.elements.len());
            let hint = "with `atol` or `rtol`, their types may differ";
            ensure!(has == wants, "{name} holds {has} bytes, but {other} holds {wants}; {hint}");
        }
        Ok(Self { array, tolerance })
    }
}

/// Two NaNs are equal, and a NaN is infinitely far from a number.
fn distance(found: f64, expected: f64) -> f64 {
    let is_same = found == expected || found.is_nan() && expected.is_nan();
    if is_same { 0.0 } else { (found - expected).abs().min(f64::INFINITY) }
}

impl Outcome {
    pub fn new(name: String, buffer: &RawArray, expectation: Option<&Expectation>) -> Self {
        let elements = buffer.chunks().len();
        let is_bitwise = expectation.is_some_and(|expectation| expectation.tolerance.is_none());
        let mut outcome = Self { name, elements, differing: None, first_difference: None, worst: None, is_bitwise };
        let Some(Expectation { array, tolerance }) = expectation else { return outcome };
        let (mut differing, mut worst_rank) = (0, (0.0, 0.0));
        for (index, (found_bits, expected_bits)) in buffer.chunks().zip(array.chunks()).enumerate() {
            let (found, expected) = (buffer.value(found_bits), array.value(expected_bits));
            let error = distance(found, expected);
            let bound = tolerance.map(|tolerance| tolerance.bound(expected));
            // Integers of 64 bits can differ though their nearest f64s do not.
            let is_same_type = buffer.encoding == array.encoding && !matches!(array.encoding, Encoding::Float(_));
            let error = if is_same_type && found_bits != expected_bits { error.max(1.0) } else { error };
            if bound.map_or(found_bits != expected_bits, |bound| error > bound) {
                differing += 1;
                outcome.first_difference.get_or_insert(index);
            }
            let rank = (error / bound.unwrap_or(1.0), error);
            if rank > worst_rank && !buffer.is_opaque {
                (worst_rank, outcome.worst) = (rank, Some(Worst { index, found, expected, error }));
            }
        }
        Self { differing: Some(differing), ..outcome }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("saved")?;
        match (self.differing, self.first_difference, self.worst) {
            (Some(count), Some(first), _) => {
                write!(f, "; {count} of {} elements DIFFER, first at index {first}", self.elements)?
            }
            (Some(_), None, Some(_)) => f.write_str("; within the tolerance")?,
            (Some(_), None, None) if self.is_bitwise => f.write_str("; bit-equal to what is expected")?,
            (Some(_), None, None) => f.write_str("; equal to what is expected")?,
            (None, ..) => {}
        }
        let Some(Worst { index, found, expected, error }) = self.worst else { return Ok(()) };
        write!(f, "; worst at index {index}: {found:.8e} for {expected:.8e}, off by {error:.1e}")
    }
}
