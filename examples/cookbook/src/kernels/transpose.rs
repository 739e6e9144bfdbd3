use tilewright_dsl::prelude::*;

/// y = xᵀ, for each matrix of a batch.
#[kernel(for T in [i8, bf16, f32])]
pub fn transpose<T: Element>(tile: Tile<64, 64>, x: Transposed<T>, y: MatrixMut<T>) {
    tile.store(y, tile.load(x));
}
