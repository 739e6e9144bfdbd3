//! Everyday kernels in safe Rust, each with a one-line property test in `tests/kernels/main.rs`.
#![no_std]
#![forbid(unsafe_code)]

// A kernel is also a type, so it cannot stand beside a module of its own name.
mod kernels {
    pub mod column_sums;
    pub mod conv;
    pub mod cross_entropy;
    pub mod fp8_output;
    pub mod gathered_experts;
    pub mod histogram;
    pub mod int8;
    pub mod local_attention;
    pub mod log_sum_exp;
    pub mod lora;
    pub mod rms_norm;
    pub mod rms_norm_backward;
    pub mod rotary;
    pub mod scattered_experts;
    pub mod softmax;
    pub mod swiglu;
    pub mod swiglu_backward;
    pub mod transpose;
}

pub use kernels::column_sums::column_sums;
pub use kernels::conv::{FewFilters, ManyFilters, PortableFilters, conv};
pub use kernels::cross_entropy::cross_entropy;
pub use kernels::fp8_output::Fp8Output;
pub use kernels::gathered_experts::GatheredExperts;
pub use kernels::histogram::{Bins, histogram};
pub use kernels::int8::Int8Scaled;
pub use kernels::local_attention::LocalAttention;
pub use kernels::log_sum_exp::{PartialLogSumExp, log_sum_exp};
pub use kernels::lora::{LoraTile, PortableLoraTile, lora};
pub use kernels::rms_norm::rms_norm;
pub use kernels::rms_norm_backward::{rms_norm_backward, rms_norm_weight_gradient};
pub use kernels::rotary::rotary;
pub use kernels::scattered_experts::ScatteredExperts;
pub use kernels::softmax::softmax;
pub use kernels::swiglu::SwiGlu;
pub use kernels::swiglu_backward::SwiGluBackward;
pub use kernels::transpose::transpose;
