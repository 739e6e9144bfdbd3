//! Everyday kernels in safe Rust, each with a one-line property test in `tests/kernels/main.rs`.
#![no_std]
#![forbid(unsafe_code)]

// A kernel is also a type, so it cannot stand beside a module of its own name.
mod kernels {
    pub mod column_sums;
    pub mod cross_entropy;
    pub mod histogram;
    pub mod rms_norm;
    pub mod rms_norm_backward;
    pub mod rotary;
    pub mod softmax;
    pub mod transpose;
}

pub use kernels::column_sums::column_sums;
pub use kernels::cross_entropy::cross_entropy;
pub use kernels::histogram::{Bins, histogram};
pub use kernels::rms_norm::rms_norm;
pub use kernels::rms_norm_backward::{rms_norm_backward, rms_norm_weight_gradient};
pub use kernels::rotary::rotary;
pub use kernels::softmax::softmax;
pub use kernels::transpose::transpose;
