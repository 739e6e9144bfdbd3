//! The kernels of the low-precision recipes. Each is compiled twice.

pub mod amax;
pub mod cast;
pub mod dice;
mod fp4;
pub mod history;
mod job;
mod line;
mod nv;
pub mod pieces;
pub mod prelude;
mod rule;
mod segment;
pub mod tile;
pub mod update;
pub mod widen;
