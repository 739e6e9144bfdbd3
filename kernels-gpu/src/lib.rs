//! Tilewright's stock kernels, written only against the public API of `tilewright-dsl`.
//!
//! The runtime launches these kernels, so few programs need this crate directly. The names and number of variants may
//! change in any release.
//!
//! ```
//! assert!(tilewright_kernels::dense::variants().any(|variant| variant.tile.cols == 256));
//! ```
#![no_std]

pub mod attention;
mod conv;
#[cfg(feature = "layers")]
#[doc(hidden)]
pub mod decoding;
mod gemm;
#[cfg(feature = "layers")]
#[doc(hidden)]
pub mod layers;
#[doc(hidden)]
pub mod quantize;
#[doc(hidden)]
pub mod random;
#[cfg(feature = "layers")]
#[doc(hidden)]
pub mod transformer;

pub use self::conv::*;
pub use self::gemm::*;

/// The compiler that made the kernels, such as `rustc 1.95.0`.
pub const BUILT_WITH: &str = env!("TILEWRIGHT_BUILT_WITH");
