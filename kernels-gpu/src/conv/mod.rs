//! Convolution wgrad: the variants, the kernel that packs their inputs, and the split-K reduction kernel.

#[doc(hidden)]
pub mod pack;
#[doc(hidden)]
pub mod sum;
#[cfg(feature = "wgrad")]
pub mod wgrad;
