//! The kernels of transformer layers that work on rows.

pub mod adamw;
pub mod embedding;
pub mod gelu;
pub mod loss;
pub mod norm;
pub mod rotary;
pub mod routing;
pub mod scale;
pub mod sums;
pub mod swiglu;
