//! Rotary embedding (RoPE).

use tilewright_dsl::instruction::float;
use tilewright_dsl::prelude::*;

/// Rotates each pair of `firsts` and `seconds`, in place. Both are \[sequences, tokens, heads, half the head size\].
///
/// `rates` are frequencies in 2^-64 revolutions per position, so whole revolutions wrap away exactly at any position.
/// The backward pass rotates by the negated angle.
#[kernel(arch: [sm_80])]
pub fn rotate(
    row: Row<8>,
    firsts: MatrixMut<bf16>,
    seconds: MatrixMut<bf16>,
    rates: PerColumn<u64>,
    first_position: u32,
    is_backward: bool,
) {
    let [token, _] = row.coordinates();
    let (first, second) = (row.load(&firsts), row.load(&seconds));
    let unit = if is_backward { -1.0 } else { 1.0 } * core::f32::consts::TAU / (1u64 << 32) as f32;
    let position = u64::from(first_position + token);
    let angles = row.load(rates).map(|rate| (rate.wrapping_mul(position) >> 32) as i32 as f32 * unit);
    let (cos, sin) = (angles.map(float::cos_approx), angles.map(float::sin_approx));
    row.store(firsts, first.mul_add(cos, -second * sin));
    row.store(seconds, second.mul_add(cos, first * sin));
}

/// The same with given angles, as transformers has them: y = x · cos + (-second half, first half) · sin. Each pair of
/// arguments has the two halves of a tensor's last axis. The backward pass multiplies by the transposed rotation.
#[kernel(arch: [sm_80])]
pub fn rotate_by_tables(
    row: Row<8>,
    firsts: Matrix<bf16>,
    seconds: Matrix<bf16>,
    first_cos: Matrix<bf16>,
    second_cos: Matrix<bf16>,
    first_sin: Matrix<bf16>,
    second_sin: Matrix<bf16>,
    is_backward: bool,
    new_firsts: MatrixMut<bf16>,
    new_seconds: MatrixMut<bf16>,
) {
    let (first, second) = (row.load(firsts), row.load(seconds));
    let (cos, sin) = ([row.load(first_cos), row.load(second_cos)], [-row.load(first_sin), row.load(second_sin)]);
    let (into_first, into_second) = if is_backward { (sin[1], sin[0]) } else { (sin[0], sin[1]) };
    row.store(new_firsts, first.mul_add(cos[0], second * into_first));
    row.store(new_seconds, second.mul_add(cos[1], first * into_second));
}
