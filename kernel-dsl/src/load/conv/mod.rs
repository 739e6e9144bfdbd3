//! Loads for a convolution's weight gradient. `tensor/conv_geometry.rs` describes the layout of a stage.

pub mod gather;
pub mod images;
pub mod patches;
pub mod transpose;
