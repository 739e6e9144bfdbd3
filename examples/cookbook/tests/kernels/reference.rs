//! What each kernel means, in `f64`.

use tilewright::testing::Array;
use tilewright_cookbook::Bins;

fn log_sum_exp(row: &[f64]) -> f64 {
    row.iter().map(|value| value.exp()).sum::<f64>().ln()
}

fn inverse_rms(row: &[f64], epsilon: f64) -> f64 {
    (row.iter().map(|value| value * value).sum::<f64>() / row.len() as f64 + epsilon).sqrt().recip()
}

pub fn softmax(row: &[f64]) -> Vec<f64> {
    let total = log_sum_exp(row);
    row.iter().map(|value| (value - total).exp()).collect()
}

pub fn rms_norm(row: &[f64], weight: &[f64], epsilon: f64) -> Vec<f64> {
    let inverse = inverse_rms(row, epsilon);
    row.iter().zip(weight).map(|(value, weight)| value * inverse * weight).collect()
}

pub fn rms_norm_backward(
    (x, weight, epsilon, dy, dx, inverses): (&Array, &Array, f64, &Array, &mut Array, &mut Array),
) {
    for row in 0..x.height() {
        let (x, dy, inverse) = (x.row(row), dy.row(row), inverse_rms(x.row(row), epsilon));
        let along = (0..x.len()).map(|col| dy[col] * weight[col] * x[col]).sum::<f64>() / x.len() as f64;
        for (col, dx) in dx.row_mut(row).iter_mut().enumerate() {
            *dx = dy[col] * weight[col] * inverse - x[col] * along * inverse.powi(3);
        }
        inverses[row] = inverse;
    }
}

/// Sums `term(row, col)` over every 128 of the `rows`.
pub fn partial_sums(sums: &mut Array, rows: usize, term: impl Fn(usize, usize) -> f64) {
    sums.set_each(|part, col| (128 * part..rows.min(128 * (part + 1))).map(|row| term(row, col)).sum());
}

pub fn cross_entropy((logits, targets, losses, gradient): (&Array, &Array, &mut Array, &mut Array)) {
    gradient.set_rows(|row| if targets[row] < 0.0 { vec![0.0; logits.width()] } else { softmax(logits.row(row)) });
    for (row, &target) in targets.iter().enumerate() {
        losses[row] = 0.0;
        if target >= 0.0 {
            losses[row] = log_sum_exp(logits.row(row)) - logits[[row, target as usize]];
            gradient[[row, target as usize]] -= 1.0;
        }
    }
}

pub fn rotary((firsts, seconds, cos, sin): (&mut Array, &mut Array, &Array, &Array)) {
    for at in 0..firsts.len() {
        (firsts[at], seconds[at]) =
            (firsts[at] * cos[at] - seconds[at] * sin[at], seconds[at] * cos[at] + firsts[at] * sin[at]);
    }
}

pub fn histogram((x, bins, counts): (&Array, Bins, &mut Array)) {
    for value in x.iter() {
        // The edges are those of f32, in which a value just below zero is as far from the start as zero is.
        let bin = (((*value as f32 - bins.start) / bins.width) as usize).min(counts.len() - 1);
        counts[bin] += 1.0;
    }
}

fn dot(a: &Array, b: &Array, [row, col]: [usize; 2]) -> f64 {
    a.row(row).iter().enumerate().map(|(k, a)| a * b[[k, col]]).sum()
}

pub fn matmul((a, b, d): (&Array, &Array, &mut Array)) {
    d.set_each(|row, col| dot(a, b, [row, col]));
}

pub fn lora((x, weight, down, up, y): (&Array, &Array, &Array, &Array, &mut Array)) {
    y.set_each(|row, col| dot(x, weight, [row, col]) + dot(down, up, [row, col]));
}
