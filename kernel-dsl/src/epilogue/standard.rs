//! The default epilogue of a `gemm!`. Each launch chooses its steps, and pays only if it chooses any.

use super::broadcast::Spread;
use super::{AbsMax, Epilogue, Scale};
use crate::instruction::{float, hint};
use crate::math;
use crate::store::claim::Claim;
use crate::store::staged::Run;
use crate::tensor::fragments::Fragments;
use crate::tensor::tiling::Tiling;

/// The codes of the activations.
pub struct Activation;

#[allow(missing_docs, reason = "the names say it")]
impl Activation {
    pub const NONE: u32 = 0;
    pub const RELU: u32 = 1;
    pub const GELU: u32 = 2;
    pub const SILU: u32 = 3;
}

/// D = scale * activation(sum * factors + bias + beta * C), with the amax taken before `scale`.
///
/// The factors are alpha and the scales of A and B, each a scalar or a vector. They are multiplied together first: a
/// large and a small factor may cancel, where applying either alone would overflow or underflow.
pub struct Standard;

#[inline(always)]
fn each(run: &mut Run, f: impl Fn(f32) -> f32) {
    for value in &mut run.values {
        *value = f(*value);
    }
}

/// Applies the factors and the bias to the accumulator in place, rounding exactly as the staged store does.
#[inline(always)]
fn with_vectors<T: Tiling>(
    tile: &Claim<'_, T>,
    mut sums: Fragments<T>,
    (alpha, is_scaled): (f32, bool),
    [first, second, bias]: [Spread; 3],
) -> Fragments<T> {
    // All three loads are issued before the first is used, so the tile waits for memory once.
    let shares = (first.fetch_vector(tile, &sums), second.fetch_vector(tile, &sums), bias.fetch_vector(tile, &sums));
    if is_scaled {
        sums = Spread::scale_by_vectors([(first, shares.0), (second, shares.1)], alpha, sums);
    }
    bias.apply_vector(shares.2, sums, |sum, bias| sum + bias)
}

#[inline(always)]
fn activated<T: Tiling>(mut sums: Fragments<T>, activation: u32) -> Fragments<T> {
    // As arms of one `match`, each activation would get its own set of registers.
    if hint::opaque(activation) == Activation::RELU {
        sums = sums.map(|sum, _| math::relu(sum));
    }
    if hint::opaque(activation) == Activation::GELU {
        sums = sums.map(|sum, _| math::gelu(sum));
    }
    if hint::opaque(activation) == Activation::SILU {
        sums = sums.map(|sum, _| math::silu(sum));
    }
    sums
}

impl Epilogue for Standard {
    /// alpha, the scales of A and B, the bias, beta, C, the activation, the output's scale and its amax. A per-tensor
    /// scale is passed here only together with alpha or a vector scale; otherwise the engine has already applied it.
    type Arguments = (f32, Spread, Spread, Spread, f32, Spread, u32, Scale, AbsMax);

    #[inline(always)]
    fn finish<T: Tiling>(arguments: &Self::Arguments, tile: Claim<'_, T>, mut sums: Fragments<T>) {
        if !T::SPEC.has_room_to_fuse() {
            // The runtime gives such a tile only GEMMs with no fused epilogue.
            return tile.store(sums);
        }
        let &(alpha, first, second, bias, beta, c, activation, scale, amax) = arguments;
        let is_scaled = first.is_given() | second.is_given() | (alpha != 1.0);
        let has_terms = bias.is_given() | c.is_given();
        let mut changes = is_scaled | has_terms | (activation != Activation::NONE) | scale.is_given() | amax.is_given();
        // The staged store is slow for a large tile, so the usual steps run in registers, at the price of longer code.
        if const { T::SPEC.fuses_in_registers() } && changes {
            let has_vectors = first.is_vector() & second.is_vector() & bias.is_vector();
            if has_vectors & c.is_plain_matrix(&sums) & !(scale.is_given() | amax.is_given()) {
                sums = with_vectors(&tile, sums, (alpha, is_scaled), [first, second, bias]);
                if (beta == 1.0) & (activation == Activation::NONE) && tile.can_add_by_tma(c.0, sums.values.as_ref()) {
                    return tile.add_by_tma(sums);
                }
                sums = activated(c.apply_matrix(&tile, sums, |sum, c| math::fma(beta, c, sum)), activation);
                changes = false;
            }
        }
        let (factor, mut max_abs) = (scale.get(tile.consumer()), 0.0);
        tile.store_runs(sums, changes, |run| {
            let (of_a, of_b) = (first.factors(run), second.factors(run));
            for (index, value) in run.values.iter_mut().enumerate() {
                *value *= of_a[index] * of_b[index] * alpha;
            }
            bias.apply(run, |value, bias| value + bias);
            c.apply(run, |value, c| math::fma(beta, c, value));
            match activation {
                Activation::RELU => each(run, math::relu),
                Activation::GELU => each(run, math::gelu),
                Activation::SILU => each(run, math::silu),
                _ => {}
            }
            if amax.is_given() {
                for (index, value) in run.values.iter().enumerate() {
                    max_abs = float::max_keeping_nan(max_abs, if run.is_inside(index) { value.abs() } else { 0.0 });
                }
            }
            each(run, |value| value * factor);
        });
        if amax.is_given() {
            amax.raise(max_abs);
        }
    }
}
