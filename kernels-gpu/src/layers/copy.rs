//! Strided `bf16` copies, and scaled conversion from `f32` to `bf16`.

use tilewright_dsl::instruction::memory;
use tilewright_dsl::prelude::*;
use tilewright_dsl::{Chunk, Divisor, Packed, Plain};

use super::cells::Cells;

/// A 5-D source and destination, with strides in elements. The first four axes are flattened into the rows of `Cells`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Views {
    pub from_strides: [u64; 5],
    /// The destination's last axis is contiguous, so it has no stride here.
    pub to_strides: [u64; 4],
    pub extents: [Divisor; 4],
}

// SAFETY: every field is an integer, and the 32-bit fields come in pairs, so the struct has no padding.
unsafe impl Plain for Views {}

/// # Safety
///
/// `from` and `to` are valid at every index of `views.extents` by `cells.cols`, and `cells.rows` is the product of the
/// extents. The two do not overlap, and no two elements of `to` share an address.
#[kernel]
pub unsafe fn copy_view(from: *const bf16, to: *mut bf16, views: Packed<Views>, cells: Packed<Cells>) {
    let views = views.get();
    cells.get().with_own(|cell| {
        let (mut rest, step) = (cell.row, views.from_strides[4] as usize);
        let (mut from, mut to) = (from.wrapping_add(cell.col as usize * step), to.wrapping_add(cell.col as usize));
        for axis in (0..4).rev() {
            let index;
            (rest, index) = views.extents[axis].divide(rest);
            from = from.wrapping_add(index as usize * views.from_strides[axis] as usize);
            to = to.wrapping_add(index as usize * views.to_strides[axis] as usize);
        }
        // SAFETY: the caller's promise.
        unsafe {
            let chunk = if step == 1 { Chunk::load(from, cell.left) } else { Chunk::gather(from, step, cell.left) };
            chunk.store(to, cell.left);
        }
    });
}

/// `to = factor * from`, rounded.
///
/// # Safety
///
/// `from` and `to` are valid for `len` elements and do not overlap. The grid has at least `len` threads.
#[kernel]
pub unsafe fn round_scaled(from: *const f32, factor: f32, to: *mut bf16, len: u64) {
    let index = thread::index_1d().get();
    if index < len as usize {
        // SAFETY: the caller's promise.
        unsafe { memory::store_global(to.add(index), bf16::from_f32(factor * memory::load_global(from.add(index)))) };
    }
}
