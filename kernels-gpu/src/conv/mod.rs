//! A convolution's weight gradient: its variants, the kernel that packs their inputs, and the one that reduces their splits.

#[doc(hidden)]
pub mod pack;
#[doc(hidden)]
pub mod sum;
#[cfg(feature = "wgrad")]
pub mod wgrad;
