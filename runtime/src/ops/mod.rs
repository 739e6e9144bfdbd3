//! The operations. Each checks its arguments, has `select` choose a variant, and queues that through `launch`.

pub(crate) mod attention;
pub(crate) mod conv;
pub(crate) mod gemm;
pub mod operator;
pub(crate) mod pass;
mod random;
pub mod recipe;
mod registered;
pub(crate) mod stock;
pub(crate) mod tiled_scales;
pub(crate) mod weights;
