//! Tensors in `.npy`, `.npz`, `.safetensors` and `.gguf` files, and in the folders of models.

mod array;
mod container;
mod destination;
mod encoding;
mod gguf;
mod header;
mod npy;
mod npz;
mod raw;
mod safetensors;
mod scale;
mod shards;
mod source;
mod spelling;
mod text;
mod whole_file;

pub use self::destination::Destination;
pub use self::encoding::Encoding;
pub use self::raw::RawArray;
pub use self::scale::{BLOCK, Span, StoredScale};
pub use self::source::TensorFile;
pub use self::spelling::names_a_file;
pub use self::text::read_text;
pub use self::whole_file::WholeFile;
