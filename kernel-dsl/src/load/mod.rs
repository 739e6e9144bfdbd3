//! How the producer fills a stage: by TMA from Hopper on, and by `cp.async` before.

pub mod block_scales;
pub mod conv;
pub mod cp_async;
pub mod gather;
pub mod im2col;
mod indirect;
pub mod microscales;
pub mod operand;
pub mod tma;
pub mod weights;
