//! One kernel at each of the levels that authors use.
#![no_std]
#![forbid(unsafe_code)]

pub mod family;
pub mod threads;
pub mod tiles;
