//! The device's conversions. Per-thread kernels are built for `sm_80`, which rounds to 8 bits in integer arithmetic.

use tilewright_dsl::prelude::*;

/// Rounds each value to `T`.
#[kernel(for T in [f16, bf16, e4m3, e5m2])]
pub fn round<T: Float>(values: &[f32], mut rounded: DisjointSlice<T>) {
    rounded.iter_mut().for_each(|(index, to)| *to = T::from_f32(values[index]));
}

/// Widens each value to `f32`.
#[kernel(for T in [f16, bf16, e4m3, e5m2])]
pub fn widen<T: Float>(values: &[T], mut widened: DisjointSlice<f32>) {
    widened.iter_mut().for_each(|(index, to)| *to = values[index].to_f32());
}
