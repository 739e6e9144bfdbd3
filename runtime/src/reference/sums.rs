//! The reference's sums where sampled rows and columns cross, computed on every core.

use std::num::NonZero;
use std::thread;

use super::dot;
use super::factors::Factors;
use crate::{DType, rounding};

/// Less work than this is not worth a thread.
pub(super) const MULTIPLY_ADDS_A_THREAD: usize = 1 << 21;
/// The values of A in one cache block, which stays cached while all of B's lines are multiplied with it.
const BLOCK_VALUES: usize = 1 << 14;

/// Rows of A or columns of B, one after another, as the device holds them.
pub(super) struct Lines {
    pub bytes: Vec<u8>,
    pub count: usize,
    pub dtype: DType,
    pub least_normal: f64,
    pub factors: Option<Factors>,
}

impl Lines {
    /// Decodes a slice of `self.bytes` to values, and to the magnitudes that the error bound uses (0 if not finite).
    fn decode(&self, bytes: &[u8]) -> [Vec<f64>; 2] {
        let widen = |element: &[u8]| rounding::widen(self.dtype, rounding::word(element));
        let mut values: Vec<f64> = if self.dtype.bytes() == 1 {
            let table: [f64; 256] = std::array::from_fn(|byte| widen(&[byte as u8]));
            bytes.iter().map(|&byte| table[usize::from(byte)]).collect()
        } else {
            bytes.chunks_exact(self.dtype.bytes()).map(widen).collect()
        };
        let weight =
            |&value: &f64| if value != 0.0 && value.is_finite() { value.abs().max(self.least_normal) } else { 0.0 };
        let mut weights: Vec<f64> = values.iter().map(weight).collect();
        if let Some(factors) = &self.factors {
            let first = (bytes.as_ptr().addr() - self.bytes.as_ptr().addr()) / self.dtype.bytes();
            for (index, (value, weight)) in values.iter_mut().zip(&mut weights).enumerate() {
                let factor = factors.at(first + index);
                (*value, *weight) = (*value * factor, if factor.is_finite() { *weight * factor.abs() } else { 0.0 });
            }
        }
        [values, weights]
    }
}

pub(super) fn cores() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get)
}

/// For each line of `a` and each of `b`, row by row: their sum of products, and that of their magnitudes.
pub(super) fn cross(a: &Lines, b: &Lines, k: usize, most_threads: usize) -> Vec<[f64; 2]> {
    if a.count < b.count {
        // The threads divide the operand that has more lines.
        let sums = cross(b, a, k, most_threads);
        return (0..sums.len()).map(|at| sums[at % b.count * a.count + at / b.count]).collect();
    }
    let mut sums = vec![[0.0; 2]; a.count * b.count];
    if sums.is_empty() || k == 0 {
        return sums;
    }
    let ([b_values, b_weights], line_bytes) = (b.decode(&b.bytes), k * a.dtype.bytes());
    let block_lines = (BLOCK_VALUES / k).max(1);
    let work = |bytes: &[u8], sums: &mut [[f64; 2]]| {
        for (bytes, sums) in bytes.chunks(block_lines * line_bytes).zip(sums.chunks_mut(block_lines * b.count)) {
            let [values, weights] = a.decode(bytes);
            for (col, (b_values, b_weights)) in b_values.chunks(k).zip(b_weights.chunks(k)).enumerate() {
                for (row, (values, weights)) in values.chunks(k).zip(weights.chunks(k)).enumerate() {
                    sums[row * b.count + col] = [dot(values, b_values), dot(weights, b_weights)];
                }
            }
        }
    };
    match most_threads.min(sums.len().saturating_mul(k) / MULTIPLY_ADDS_A_THREAD) {
        0 | 1 => work(&a.bytes, &mut sums),
        threads => thread::scope(|scope| {
            let lines = a.count.div_ceil(threads);
            for (bytes, sums) in a.bytes.chunks(lines * line_bytes).zip(sums.chunks_mut(lines * b.count)) {
                scope.spawn(move || work(bytes, sums));
            }
        }),
    }
    sums
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_and_blocks_put_each_sum_in_its_place() {
        const K: usize = 3000;
        let lines = |count: usize, step: usize| {
            let bytes = (0..count * K).flat_map(|at| ((at / K * step) as f32).to_le_bytes()).collect();
            Lines { bytes, count, dtype: DType::F32, least_normal: 0.0, factors: None }
        };
        for [m, n] in [[67, 23], [23, 67]] {
            let expected: Vec<_> = (0..m * n).map(|at| [(at / n * (at % n * 2) * K) as f64; 2]).collect();
            assert!(cross(&lines(m, 1), &lines(n, 2), K, 2) == expected);
        }
    }
}
