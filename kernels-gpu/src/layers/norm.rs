//! LayerNorm and RMSNorm. `moments` is \[rows, 2\]: each row's mean, and its reciprocal standard deviation.

use tilewright_dsl::prelude::*;

/// Which norm to apply.
#[derive(Clone, Copy, Debug, Parameter)]
pub struct Form {
    /// Whether to subtract each row's mean, as LayerNorm does.
    pub centres: bool,
    pub epsilon: f32,
    /// The constant added to each gain: 0.0 or 1.0.
    pub gain_offset: f32,
}

/// Writes each row's moments, and the normalised row to any `y`.
#[kernel]
pub fn normalize(
    row: Row,
    x: Matrix<bf16>,
    gain: PerColumn<bf16>,
    bias: Option<PerColumn<bf16>>,
    y: Option<MatrixMut<bf16>>,
    moments: Scatter<f32, 2>,
    form: Form,
) {
    row.limit_registers::<80>();
    let x = row.load(x);
    let mean = if form.centres { x.mean() } else { 0.0 };
    let centred = x - mean;
    let inverse = ((centred * centred).mean() + form.epsilon).sqrt().recip();
    row.scatter(moments, (row.index(), 0), mean);
    row.scatter(moments, (row.index(), 1), inverse);
    if let Some(y) = y {
        row.store(y, (centred * inverse).mul_add(row.load(gain) + form.gain_offset, row.load(bias)));
    }
}

/// Writes the gradient of `x` to `dx`, adding any `skipped`, the gradient from a residual connection.
#[kernel]
pub fn normalize_gradient(
    row: Row<16>,
    x: Matrix<bf16>,
    gain: PerColumn<bf16>,
    moments: View<f32, 2>,
    dy: Matrix<bf16>,
    skipped: Option<Matrix<bf16>>,
    dx: MatrixMut<bf16>,
    form: Form,
) {
    row.limit_registers::<80>();
    let (x, dy) = (row.load(x), row.load(dy));
    let (mean, inverse) = (moments.load([row.index(), 0]), moments.load([row.index(), 1]));
    let derivative = dy * (row.load(gain) + form.gain_offset);
    let unit = (x - mean) * inverse;
    let shift = if form.centres { derivative.mean() } else { 0.0 };
    let along = (derivative * unit).mean();
    row.store(dx, unit.mul_add(-along, derivative - shift).mul_add(inverse, row.load(skipped)));
}
