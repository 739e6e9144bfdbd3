//! Compiles Tilewright kernels to checked PTX with stock rustc, from any build script.
//!
//! Each entry point becomes a module of its own, which the macros of `tilewright-dsl` then embed in the host's build
//! of the same source. Nothing but Rust is needed: the builder compiles `core` for the device by itself.
//!
//! ```no_run
//! // build.rs
//! fn main() -> Result<(), tilewright_codegen::Error> {
//!     tilewright_codegen::Builder::new("src/kernels.rs").build()?;
//!     Ok(())
//! }
//! ```
//!
//! | Variable | Meaning |
//! |---|---|
//! | `TILEWRIGHT_CACHE` | The cache's folder. By default `tilewright` in cargo's target folder |
//! | `TILEWRIGHT_RUSTC` | Another rustc than the host's, for the device |
//! | `TILEWRIGHT_RUST_SRC` | The `library` folder of that rustc's source |
//! | `TILEWRIGHT_ONLY` | Compile only tile kernels whose names contain one of these comma-separated strings |
//! | `TILEWRIGHT_PREBUILD` | If it is `1`, fill the folder of [`Builder::prebuilt`], for a package |
//! | `TILEWRIGHT_PTXAS` | A ptxas to check each kernel with. By default the one on `PATH`, if any |

mod builder;
mod cache;
mod canary;
mod cfg;
mod dependencies;
mod embed;
mod error;
mod kernel;
mod location;
mod message;
mod package;
mod parallel;
mod prebuilt;
mod ptx;
mod ptxas;
mod relay;
mod source;
mod toolchain;

pub use builder::Builder;
pub use error::Error;
pub use kernel::Kernel;
pub use ptxas::{Assembly, Ptxas};
pub use tilewright_dsl::descriptor::Arch;
