//! The per-thread kernels of transformer layers. Matrices are `bf16` and contiguous unless they come with a pitch, and a
//! null pointer stands for an argument that is left out.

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
