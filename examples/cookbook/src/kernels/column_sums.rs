use tilewright_dsl::prelude::*;

/// The column sums of every 128 rows of x. Run it again on the result until one row is left.
#[kernel(for T in [bf16, f32])]
pub fn column_sums<T: Float>(tile: Tile<128, 64, 32>, x: Matrix<T>, sums: PerColumnMut<f32>) {
    tile.store(sums, tile.load(x).each_column().sum());
}
