//! Typed views of global memory, the shape of a tile, and the register fragments that hold a tile's accumulator.

pub mod conv_geometry;
pub mod disjoint;
pub mod fragments;
pub mod layout;
pub mod map;
pub mod output;
pub mod piece;
pub mod slab;
pub mod tiling;
