//! A norm or GELU fused ahead of the quantisation of a `bf16` tensor, so that its result never reaches global memory.

use tilewright_dsl::DType;
use tilewright_dsl::instruction::memory;
use tilewright_dsl::prelude::*;

use super::chunk::Chunk;

use super::tile::Tile;

/// The values of [`Prelude::kind`].
pub const NONE: u32 = 0;
pub const NORM: u32 = 1;
pub const GELU: u32 = 2;

/// The fused operation, which gives the same bits as its standalone kernel. All fields but `kind` are for a norm.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Prelude {
    pub kind: u32,
    /// The bits of the `f32` that is added to each gain.
    pub gain_offset: u32,
    /// The address of an `f32` mean and reciprocal standard deviation for each row.
    pub moments: u64,
    /// The addresses of a `bf16` gain and bias for each column. `bias` is 0 if there is none.
    pub gain: u64,
    pub bias: u64,
}

impl Prelude {
    /// Applies the operation in place to the elements of `tile` that this thread loaded.
    ///
    /// # Safety
    ///
    /// This thread's tile load has completed, and no barrier has followed it. For a norm, `moments` holds `2 * rows`
    /// elements, and `gain` and any `bias` hold `cols`.
    #[inline(always)]
    pub(super) unsafe fn apply<T: Float>(&self, tile: Tile<T>, [_, rows, cols]: [u32; 3]) {
        if T::DTYPE != DType::BF16 || self.kind == NONE {
            return;
        }
        // SAFETY: the caller's promise. Nothing beyond the matrix is read, and the tile's padding stays zero.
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
