use tilewright_dsl::prelude::*;

/// Each row's loss, and its gradient. A row whose target is negative is ignored.
#[kernel(for T in [bf16, f32])]
pub fn cross_entropy<T: Float>(
    row: Row,
    logits: Matrix<T>,
    targets: PerRow<i64>,
    losses: PerRowMut<f32>,
    gradient: MatrixMut<T>,
) {
    let (logits, target) = (row.load(logits), row.load(targets));
    if target < 0 {
        row.store(losses, 0.0);
        return row.store(gradient, 0.0);
    }
    assert!(target < row.width().into(), "a target is not one of the classes");
    let (shifted, is_target) = (logits - logits.max(), row.columns().eq(target as u32));
    let (chosen, weights) = (is_target.select(shifted, 0.0).sum(), shifted.exp());
    let sum = weights.sum();
    row.store(losses, sum.ln() - chosen);
    row.store(gradient, weights * sum.recip() - is_target.select(1.0, 0.0));
}
