//! Kernels that reach what the stock ones do not, for the test binary `properties`.
//!
//! That binary tests every kernel against the reference, on the device that `TILEWRIGHT_DEVICE` names. It reads no
//! files, so it can be copied to a machine with a GPU.
//!
//! ```
//! use tilewright_dsl::GemmFamily;
//!
//! assert!(tilewright_tests::families::OddTiles::variants().iter().all(|variant| variant.compiled.is_some()));
//! ```
#![no_std]
#![forbid(unsafe_code)]

pub mod accumulators;
pub mod attention;
pub mod casts;
pub mod chains;
pub mod diagnostics;
pub mod families;
pub mod grouped;
pub mod kernels;
pub mod language;
pub mod loaders;
pub mod native;
pub mod strips;
pub mod wgrad;
