//! Autotuning: checks and times the likely candidates of a problem, and keeps the times for selection.

mod conv;
mod gemm;
mod kernel;
mod stand_ins;
#[cfg(test)]
mod tests;
pub mod timing;
mod tuner;

pub use self::kernel::{Choice, Instances, KernelTuning};
pub use self::tuner::Tuning;
