//! The kernels of the low-precision recipes. Each is compiled twice.

pub mod amax;
pub mod cast;
mod fp4;
pub mod hopper;
pub mod portable;
mod rule;
mod run;
pub mod tile;
pub mod update;
pub mod widen;
