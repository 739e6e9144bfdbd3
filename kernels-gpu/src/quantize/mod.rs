//! The quantisation kernels of the fp8 and fp4 recipes. A copy is a quantised output, either rowwise or columnwise
//! (transposed). A line is one row of a copy, and a plane is one matrix of a batch.

pub mod amax;
pub mod cast;
mod chunk;
mod fp4;
pub mod history;
mod job;
mod line;
mod nv;
pub mod pieces;
pub mod prelude;
pub mod rng;
mod rule;
mod segment;
pub mod tile;
pub mod update;
pub mod widen;
