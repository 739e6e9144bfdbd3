//! One module for each command.

#[cfg(feature = "full")]
pub mod bench;
#[cfg(feature = "full")]
pub mod doctor;
pub mod explain;
pub mod gemm;
#[cfg(feature = "full")]
pub mod generate;
#[cfg(feature = "full")]
pub mod grouped;
#[cfg(feature = "full")]
pub mod inspect;
pub mod new;
#[cfg(feature = "full")]
pub mod plan;
#[cfg(feature = "full")]
pub mod profile;
pub mod ptx;
pub mod sim;
#[cfg(feature = "full")]
pub mod train;
pub mod tune;
pub mod variants;
#[cfg(feature = "full")]
pub mod wgrad;
