//! The builder, on real kernels with the real rustc. Shell scripts stand in for other tools.
#![cfg(unix)]

mod caching;
mod dependencies;
mod editors;
mod modules;
mod project;
mod refusals;
mod rust_src;
