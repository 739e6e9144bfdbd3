//! Products with quantised weights, which the consumers decode between shared memory and the tensor cores.
//!
//! wgmma takes only its first factor from registers. So such a tile computes its own transpose: weights lie along the
//! instruction's 64 rows, and the tile's rows along its width. Its sums are then said to be *turned*.

#[allow(clippy::needless_range_loop, reason = "LLVM does not always unroll a slice's iterator")]
mod accumulator;
mod codes;
mod loader;
mod slab;

pub(crate) use accumulator::DecodingAccumulator;
pub(crate) use loader::Payload;
pub use loader::{WeightMatrix, Weights};
pub use slab::Slab;
