//! Files of tensors, read and written on the host.

pub mod gguf;
pub(crate) mod weight_blocks;
pub mod whole_file;
