//! The kernels of transformer layers that work on rows.

pub mod activation;
pub mod adamw;
pub mod embedding;
pub mod loss;
pub mod norm;
pub mod rotary;
pub mod scale;
pub mod sums;
