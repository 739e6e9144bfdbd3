//! Flash attention over a mask and a score function that an author supplies: the kernels behind
//! [`attention!`](crate::attention!).
//!
//! They are safe code on [`chain`](crate::chain). The backward pass is two kernels, one for dQ and one for dK and dV.
//! That takes seven GEMMs where a fused kernel takes five, but nothing is accumulated across blocks, so the result is
//! deterministic.

#[doc(hidden)]
pub mod family;
#[doc(hidden)]
#[forbid(unsafe_code)]
pub mod forward;
#[forbid(unsafe_code)]
mod head;
#[doc(hidden)]
#[forbid(unsafe_code)]
pub mod keys;
#[doc(hidden)]
#[forbid(unsafe_code)]
pub mod queries;
#[forbid(unsafe_code)]
mod score;

pub use family::{AttentionFamily, AttentionVariant};
#[doc(hidden)]
pub use head::{Job, Pattern, statistics_len};
pub use head::{QueryAt, ScoreAt};
pub use score::Score;
