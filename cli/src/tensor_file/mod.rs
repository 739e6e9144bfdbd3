//! The tensors that a command line names as inputs and outputs. The runtime reads and writes their formats.

mod destination;
mod source;
mod spelling;
mod whole_file;

pub use tilewright::tensor_file::{BLOCK, Encoding, RawArray, Span, StoredScale, read_text};

pub use self::destination::Destination;
pub use self::source::{TensorFile, row_major};
pub use self::spelling::names_a_file;
pub use self::whole_file::WholeFile;
