use tilewright_dsl::prelude::*;

/// y = a x + y.
#[kernel(for T in [f32, bf16])]
pub fn axpy<T: Float>(a: f32, x: &[T], mut y: DisjointSlice<T>) {
    for (index, y) in y.iter_mut() {
        *y = T::from_f32(math::fma(a, x[index].to_f32(), y.to_f32()));
    }
}
