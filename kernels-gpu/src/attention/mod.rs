//! Flash attention, for head dimensions 64 and 128.
//!
//! The backward pass is two kernels, one for dQ and one for dK and dV. That takes seven GEMMs where a fused kernel
//! takes five, but nothing is accumulated across blocks, so the result is deterministic.

pub mod forward;
pub mod job;
pub mod keys;
pub mod queries;
