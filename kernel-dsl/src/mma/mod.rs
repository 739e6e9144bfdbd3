//! Accumulators: how the consumers multiply a stage, by wgmma, `mma.sync`, tcgen05 or plain FMAs.

pub mod accumulator;
pub mod block_scaled;
pub mod conv;
pub mod ffma;
pub mod integer;
mod map_a;
pub mod mma_sync;
pub mod multiplier;
pub mod narrow;
pub mod pipelined;
pub mod promoted;
pub mod tensor_memory;
pub mod warpgroup;
pub mod weights;
