//! Tilewright's stock kernels, written only against the public API of `tilewright-dsl`.
//!
//! The runtime launches them; few programs need this crate itself. Its variants' names and counts may change in any
//! release.
//!
//! ```
//! assert!(tilewright_kernels::dense::variants().any(|variant| variant.tile.cols == 256));
//! ```
#![no_std]

pub mod dense;
pub mod random;
pub mod repack;

/// The compiler that built these kernels for the device.
pub const BUILT_WITH: &str = match option_env!("TILEWRIGHT_BUILT_WITH") {
    Some(compiler) => compiler,
    None => "no compiler",
};
