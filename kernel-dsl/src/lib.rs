//! Tiled tensor-core GPU kernels in safe Rust.
#![cfg_attr(not(test), no_std)]

pub mod descriptor;
mod element;

pub use element::{DType, Element, Float, Operand, bf16, e4m3, e5m2, f16};
