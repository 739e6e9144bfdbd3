//! A step of AdamW on `f32` master weights.

use tilewright_dsl::prelude::*;

/// The hyperparameters of one step.
#[derive(Clone, Copy, Debug, Parameter)]
pub struct Step {
    /// The decay of the first moment, and of the second.
    pub betas: [f32; 2],
    /// 1 - learning rate * weight decay.
    pub kept: f32,
    /// The learning rate divided by the first moment's bias correction.
    pub rate: f32,
    /// The reciprocal square root of the second moment's bias correction.
    pub correction: f32,
    pub epsilon: f32,
}

/// A master weight that does not round to its `bf16` weight is first reset to that weight, which is new or overwritten.
#[kernel(arch: [sm_80])]
pub fn adamw(
    row: Row<4>,
    weights: MatrixMut<bf16>,
    gradients: Matrix<f32>,
    masters: MatrixMut<f32>,
    first_moments: MatrixMut<f32>,
    second_moments: MatrixMut<f32>,
    step: Step,
) {
    let (weight, master, gradient) = (row.load(&weights), row.load(&masters), row.load(gradients));
    let (first, second) = (row.load(&first_moments), row.load(&second_moments));
    let first = first.mul_add(step.betas[0], (1.0 - step.betas[0]) * gradient);
    let second = second.mul_add(step.betas[1], (1.0 - step.betas[1]) * (gradient * gradient));
    let is_current = master.rounded_to::<bf16>().zip(weight, |rounded, weight| rounded.to_bits() == weight.to_bits());
    let direction = first / second.sqrt().mul_add(step.correction, step.epsilon);
    let master = direction.mul_add(-step.rate, is_current.select(master, weight) * step.kept);
    row.store(first_moments, first);
    row.store(second_moments, second);
    row.store(masters, master);
    row.store(weights, master);
}
