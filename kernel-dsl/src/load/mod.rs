//! How the producer fills a stage: by TMA on `sm_90a`, and by `cp.async` on `sm_80`.

pub mod block_scales;
pub mod conv;
pub mod cp_async;
pub mod gather;
pub mod im2col;
mod indirect;
pub mod operand;
pub mod tma;
pub mod weights;
