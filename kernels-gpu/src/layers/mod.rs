//! The per-thread kernels of transformer layers. Matrices are row-major `bf16`, and contiguous unless a pitch (the row
//! stride, in elements) is given. An optional pointer argument is null when absent.

pub mod activation;
pub mod adamw;
pub mod cells;
pub mod copy;
pub mod deltas;
pub mod embedding;
pub mod loss;
pub mod norm;
mod reduce;
pub mod rotary;
pub mod sums;
