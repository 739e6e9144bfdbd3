//! What a layer does to a `bf16` tensor on its way to being quantised, so that the result never goes through memory.

use tilewright_dsl::instruction::memory;
use tilewright_dsl::prelude::*;
use tilewright_dsl::{Chunk, DType};

use super::tile::Tile;

/// The kinds of step.
pub const NONE: u32 = 0;
pub const NORM: u32 = 1;
pub const GELU: u32 = 2;

/// A step gives the same bits as its own kernel would.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Prelude {
    pub kind: u32,
    /// The rest is a norm's. The bits of the `f32` that is added to each gain.
    pub gain_offset: u32,
    /// A mean and an inverse deviation for each row.
    pub moments: u64,
    /// A value for each column. The bias may be 0, for none.
    pub gain: u64,
    pub bias: u64,
}

impl Prelude {
    /// Rewrites what this thread loaded of a matrix with these rows and columns.
    ///
    /// # Safety
    ///
    /// Its load has ended, no barrier has followed yet, and a norm's vectors are live.
    #[inline(always)]
    pub(super) unsafe fn apply<T: Float>(&self, tile: Tile<T>, [_, rows, cols]: [u32; 3]) {
        if T::DTYPE != DType::BF16 || self.kind == NONE {
            return;
        }
        // SAFETY: the caller's promise. Nothing beyond the matrix is read, and zeros stay there.
        unsafe {
            if self.kind == GELU {
                return tile.rewrite_own(|_, x| Chunk::of(|index| math::gelu(x.get(index))));
            }
            let (col, offset) = (tile.own_col(), f32::from_bits(self.gain_offset));
            let load = |vector: u64| {
                Chunk::load(
                    (vector as *const bf16).wrapping_add(col as usize),
                    if vector == 0 { 0 } else { cols.saturating_sub(col) },
                )
            };
            let (gain, bias) = (load(self.gain), load(self.bias));
            tile.rewrite_own(|row, x| {
                let moment = |which| {
                    memory::load_global_if(
                        row < rows,
                        (self.moments as *const f32).wrapping_add(2 * row as usize + which),
                    )
                };
                let (mean, inverse, inside) =
                    (moment(0), moment(1), if row < rows { cols.saturating_sub(col) } else { 0 });
                Chunk::of(|index| {
                    let y = math::fma((x.get(index) - mean) * inverse, gain.get(index) + offset, bias.get(index));
                    if (index as u32) < inside { y } else { 0.0 }
                })
            });
        }
    }
}
