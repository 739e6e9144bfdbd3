//! Copies between tensors with any strides, such as an operand into a layout that TMA can read.

use tilewright_dsl::prelude::*;

/// `to = from`. It is coalesced if the last axis has the least stride in both.
#[kernel(arch: [sm_80], for T in [u8, u16, u32])]
pub fn copy<T: Element>(row: Row<16>, from: Matrix<T>, to: MatrixMut<T>) {
    row.store(to, row.load(from));
}

/// `to = fromᵀ`.
#[kernel(for T in [u8, u16, u32])]
pub fn transpose<T: Element>(tile: Tile<64, 64>, from: Transposed<T>, to: MatrixMut<T>) {
    tile.store(to, tile.load(from));
}
