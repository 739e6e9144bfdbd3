//! Cross-entropy and its gradient.

use tilewright_dsl::instruction::system;
use tilewright_dsl::prelude::*;

/// The target that excludes a row: its loss and its gradient are 0.
pub const IGNORED: u32 = u32::MAX;

/// Writes each row's loss, and `weight` times its gradient. `classes` is the length of a row.
#[kernel]
pub fn cross_entropy(
    row: Row,
    logits: Matrix<f32>,
    classes: u32,
    targets: PerRow<u32>,
    weight: f32,
    losses: PerRowMut<f32>,
    gradient: MatrixMut<bf16>,
) {
    let (target, logits) = (row.load(targets), row.load(logits));
    if target == IGNORED {
        row.store(losses, 0.0);
        return row.store(gradient, 0.0);
    }
    system::fail_if(target >= classes, c"a target is not one of the classes");
    let (is_target, largest) = (row.columns().eq(target), logits.max());
    let chosen = is_target.select(logits, 0.0).sum();
    let weights = (logits - largest).exp();
    let sum = weights.sum();
    row.store(gradient, weight * weights.mul_add(sum.recip(), is_target.select(-1.0, 0.0)));
    row.store(losses, sum.ln() + (largest - chosen));
}
