//! Accumulators: how the consumers multiply a stage, by wgmma, `mma.sync` or plain FMAs.

pub mod accumulator;
pub mod block_scaled;
pub mod conv;
pub mod ffma;
pub mod integer;
mod map_a;
pub mod mma_sync;
pub mod multiplier;
pub mod pipelined;
pub mod promoted;
pub mod warpgroup;
pub mod weights;
