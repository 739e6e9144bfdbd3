//! Reads and writes tensors in `.npy`, `.npz` and `.safetensors` files, reads them from `.gguf` files and from the folders of
//! sharded models, and finds the scales stored beside fp8 tensors. It serves the `tilewright` command, and is not a stable interface.

mod array;
mod container;
mod encoding;
mod gguf;
mod header;
mod names;
pub mod npy;
pub mod npz;
mod raw;
pub mod safetensors;
mod scale;
mod shards;
mod text;

pub use array::{Array, Storage, reserve};
pub use container::{Container, Format, cannot_read};
pub use encoding::{Encoding, Losses};
pub use names::has_extension;
pub use raw::RawArray;
pub use scale::{BLOCK, Neighbours, Span, StoredScale, scale_names};
pub use shards::Shards;
pub use text::read_text;
