use tilewright_dsl::prelude::*;

tile! { Small = { shape: [64, 64] }; }

#[kernel]
fn look_up(_block: Block<Small>, keys: &[u32], mut values: DisjointSlice<u32>) {
    let mut counts = [0; 64];
    for key in keys {
        counts[*key as usize % 64] += 1; // Here.
    }
    values.iter_mut().for_each(|(index, value)| *value = counts[index % 64]);
}
