//! Files of tensors, read and written on the host.

pub mod gguf;
#[cfg(feature = "tensor-files")]
#[doc(hidden)]
pub mod tensor_file;
pub(crate) mod weight_blocks;
pub(crate) mod weight_encoding;
pub mod whole_file;
