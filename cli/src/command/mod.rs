//! One module for each command.

pub mod bench;
pub mod doctor;
pub mod explain;
pub mod gemm;
pub mod generate;
pub mod grouped;
pub mod inspect;
pub mod new;
pub mod plan;
pub mod profile;
pub mod ptx;
pub mod sim;
pub mod train;
pub mod tune;
pub mod variants;
pub mod wgrad;
