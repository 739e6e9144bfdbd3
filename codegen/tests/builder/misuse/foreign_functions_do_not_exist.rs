use tilewright_dsl::prelude::*;

unsafe extern "C" {
    safe fn sinf(angle: f32) -> f32;
}

#[kernel]
fn sine(mut values: DisjointSlice<f32>) {
    for (_, value) in values.iter_mut() {
        *value = sinf(*value); // Here.
    }
}
