//! The kernels of the low-precision recipes. Each is compiled twice.

pub mod amax;
pub mod cast;
pub mod dice;
mod fp4;
pub mod history;
pub mod hopper;
mod nv;
pub mod pieces;
pub mod portable;
pub mod prelude;
mod rule;
mod run;
pub mod tile;
pub mod update;
pub mod widen;
