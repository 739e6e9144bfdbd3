//! A norm or an activation fused ahead of the quantisation of a `bf16` tensor, so that its result never reaches global memory.

use tilewright_dsl::DType;
use tilewright_dsl::instruction::memory;
use tilewright_dsl::prelude::*;

use super::chunk::Chunk;

use super::tile::{SIDE, Source, Tile};

/// The values of [`Prelude::kind`].
pub const NONE: u32 = 0;
pub const NORM: u32 = 1;
pub const GELU: u32 = 2;
pub const SWIGLU: u32 = 3;

/// The fused operation, which gives the same bits as its standalone kernel. SwiGLU's gates are the tensor.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Prelude {
    pub kind: u32,
    /// The bits of the `f32` that is added to each of a norm's gains.
    pub gain_offset: u32,
    /// The address of an `f32` mean and reciprocal standard deviation for each row.
    pub moments: u64,
    /// The addresses of a `bf16` gain and bias for each column. `bias` is 0 if there is none.
    pub gain: u64,
    pub bias: u64,
    /// The address of SwiGLU's `bf16` values, and the stride of their rows.
    pub values: u64,
    pub values_stride_bytes: u64,
    /// The address of an `f32` factor on each row of SwiGLU's result, or 0.
    pub weights: u64,
}

impl Prelude {
    #[inline(always)]
    fn value(&self, row: u32, col: u32) -> *const bf16 {
        let start = self.values.wrapping_add(u64::from(row).wrapping_mul(self.values_stride_bytes));
        (start as *const bf16).wrapping_add(col as usize)
    }

    /// Prefetches what [`apply`](Self::apply) will read into the L2, one cache line a thread.
    #[inline(always)]
    pub(super) fn prefetch<T: Float>(&self, tile: Tile<T>) {
        if T::DTYPE == DType::BF16 && self.kind == SWIGLU {
            let ([top, left], thread) = (tile.corner, thread::thread_idx_x());
            memory::prefetch_to_l2(self.value(top + thread / 2, left + thread % 2 * (SIDE / 2)) as u64);
        }
    }
    /// Applies the operation in place to the elements of `tile` that this thread loaded.
    ///
    /// # Safety
    ///
    /// This thread's tile load has completed, and no barrier has followed it. For a norm, `moments` holds `2 * rows`
    /// elements, and `gain` and any `bias` hold `cols`. For SwiGLU, `values` is `rows` by `cols`, and any `weights` hold `rows`.
    #[inline(always)]
    pub(super) unsafe fn apply<T: Float>(&self, tile: Tile<T>, source: &Source) {
        let ([_, rows, cols], loaded_rows) = (source.extents, tile.loaded_rows(source));
        if T::DTYPE != DType::BF16 || self.kind == NONE {
            return;
        }
        // SAFETY: the caller's promise. Nothing beyond the matrix is read, and the tile's padding stays zero.
        unsafe {
            if self.kind == GELU {
                return tile.rewrite_own(|_| (), |_, x, ()| Chunk::of(|index| math::gelu(x.get(index))));
            }
            let (col, offset) = (tile.own_col(), f32::from_bits(self.gain_offset));
            if self.kind == SWIGLU {
                let fetch = |row: u32| {
                    let (is_inside, weight) =
                        (row < loaded_rows, (self.weights as *const f32).wrapping_add(row as usize));
                    let values =
                        Chunk::load(self.value(row, col), if is_inside { cols.saturating_sub(col) } else { 0 });
                    (values, memory::load_global_if(is_inside & (self.weights != 0), weight))
                };
                return tile.rewrite_own(fetch, |_, gates, (values, weight)| {
                    let weight = if self.weights == 0 { 1.0 } else { weight };
                    Chunk::of(|index| {
                        let y = math::silu(gates.get(index)) * values.get(index) * weight;
                        if col + (index as u32) < cols { y } else { 0.0 }
                    })
                });
            }
            let load = |vector: u64| {
                Chunk::load(
                    (vector as *const bf16).wrapping_add(col as usize),
                    if vector == 0 { 0 } else { cols.saturating_sub(col) },
                )
            };
            let (gain, bias) = (load(self.gain), load(self.bias));
            let moment = |row: u32, which: usize| {
                memory::load_global_if(row < rows, (self.moments as *const f32).wrapping_add(2 * row as usize + which))
            };
            tile.rewrite_own(
                |row| (moment(row, 0), moment(row, 1)),
                |row, x, (mean, inverse)| {
                    let inside = if row < rows { cols.saturating_sub(col) } else { 0 };
                    Chunk::of(|index| {
                        let y = math::fma((x.get(index) - mean) * inverse, gain.get(index) + offset, bias.get(index));
                        if (index as u32) < inside { y } else { 0.0 }
                    })
                },
            );
        }
    }
}
