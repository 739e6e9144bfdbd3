//! GELU and SwiGLU, for when no GEMM epilogue applies them. A row of SwiGLU's input holds the gates, then the values.

use tilewright_dsl::Packed;
use tilewright_dsl::prelude::*;

use super::cells::Cells;

/// # Safety
///
/// `y` holds `cells.rows * cells.cols` elements, `x` holds twice as many, and they do not overlap.
#[kernel]
pub unsafe fn swiglu(x: *const bf16, y: *mut bf16, cells: Packed<Cells>) {
    let cells = cells.get();
    // SAFETY: the caller's promise.
    cells.with_own(|cell| unsafe {
        let (gates, values) = (cell.load(x, 2 * cells.cols), cell.load(x.add(cells.cols as usize), 2 * cells.cols));
        cell.store(y, cells.cols, |index| math::silu(gates.get(index)) * values.get(index));
    });
}

/// # Safety
///
/// Both pointers are valid for `cells.rows * cells.cols` elements, and do not overlap.
#[kernel]
pub unsafe fn gelu(x: *const bf16, y: *mut bf16, cells: Packed<Cells>) {
    let cells = cells.get();
    // SAFETY: the caller's promise.
    cells.with_own(|cell| unsafe {
        let before = cell.load(x, cells.cols);
        cell.store(y, cells.cols, |index| math::gelu(before.get(index)));
    });
}

/// Replaces x by its gradient.
///
/// # Safety
///
/// `dy` holds `cells.rows * cells.cols` elements, `x` holds twice as many, and they do not overlap.
#[kernel]
pub unsafe fn swiglu_gradient(x: *mut bf16, dy: *const bf16, cells: Packed<Cells>) {
    let cells = cells.get();
    // SAFETY: the caller's promise.
    cells.with_own(|cell| unsafe {
        let (second, pitch) = (x.add(cells.cols as usize), 2 * cells.cols);
        let (gates, values, dy) = (cell.load(x, pitch), cell.load(second, pitch), cell.load(dy, cells.cols));
        cell.store(x, pitch, |index| dy.get(index) * values.get(index) * math::silu_slope(gates.get(index)));
        cell.store(second, pitch, |index| dy.get(index) * math::silu(gates.get(index)));
    });
}

/// Replaces x by its gradient.
///
/// # Safety
///
/// Both pointers are valid for `cells.rows * cells.cols` elements, and do not overlap.
#[kernel]
pub unsafe fn gelu_gradient(x: *mut bf16, dy: *const bf16, cells: Packed<Cells>) {
    let cells = cells.get();
    // SAFETY: the caller's promise.
    cells.with_own(|cell| unsafe {
        let (before, dy) = (cell.load(x, cells.cols), cell.load(dy, cells.cols));
        cell.store(x, cells.cols, |index| dy.get(index) * math::gelu_slope(before.get(index)));
    });
}
