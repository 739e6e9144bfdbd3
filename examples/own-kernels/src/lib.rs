//! Kernels at each of the levels that authors use, and the steps of the tutorial.
#![no_std]
#![forbid(unsafe_code)]

pub mod family;
#[cfg(not(target_arch = "nvptx64"))]
pub mod launch;
pub mod steps;
pub mod threads;
pub mod tiles;
pub mod wgrad;
