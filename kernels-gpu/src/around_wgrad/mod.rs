//! The kernels that run before and after a weight gradient's variant. Each is compiled twice.

pub mod hopper;
pub mod pack;
pub mod portable;
pub mod sum;
