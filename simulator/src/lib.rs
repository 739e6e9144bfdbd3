//! Runs PTX on the CPU, as an NVIDIA GPU from Ampere to Blackwell would, and says where a kernel goes wrong.
//!
//! The simulator interprets PTX from any compiler, a warp at a time. It models tensor cores, TMA, barriers and
//! clusters, and its results match an H100's bit for bit; other [`Card`]s follow the PTX ISA and public recordings. A
//! race, a bad access, a deadlock or a panic makes the launch return a [`Finding`] that names the block, the warp and
//! the line.
//!
//! ```
//! use tilewright_sim::{Config, FindingKind, Gpu, Launch, Module};
//!
//! let module = Module::parse(
//!     ".version 8.0
//!      .target sm_90a
//!      .address_size 64
//!      .entry squares(.param .u64 out) {
//!          .reg .b32 i, square;
//!          .reg .b64 at;
//!          ld.param.u64 at, [out];
//!          mov.u32 i, %tid.x;
//!          mad.wide.u32 at, i, 1, at;
//!          mul.lo.u32 square, i, i;
//!          st.global.u8 [at], square;
//!      }",
//! )?;
//! let mut gpu = Gpu::new(Config::default());
//! let out = gpu.alloc(4)?;
//! gpu.launch(&module, "squares", &Launch::new([1, 1, 1], [4, 1, 1]), &[&out.to_le_bytes()])?;
//! let mut squares = [0; 4];
//! gpu.read(out, &mut squares)?;
//! assert_eq!(squares, [0, 1, 4, 9]);
//!
//! let one_too_many = gpu.launch(&module, "squares", &Launch::new([1, 1, 1], [5, 1, 1]), &[&out.to_le_bytes()]);
//! assert_eq!(one_too_many.unwrap_err().kind(), FindingKind::OutOfBounds);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Where things are
//!
//! | In `src/` | Job |
//! |---|---|
//! | `ptx/`, `decode/`, `program/` | Parse the text, and decode each instruction into an operation |
//! | `machine/` | Schedules warps, runs instructions (`execute/`) and reports them to the checker (`hooks/`) |
//! | `check/` | The checker. **A race is detected in `check/race.rs`**, by `RaceCheck::find_conflicts` |
//! | `finding/` | The kinds of finding, and their reports |
//! | `memory/` | State spaces, bounds checks and mbarrier state |
//! | `numeric/`, `tensor_core/`, `tma.rs` | Pure functions: rounding, MMA arithmetic and the bytes of a TMA box |

mod card;
mod check;
mod config;
mod decode;
mod finding;
mod gpu;
mod machine;
mod memory;
mod module;
mod numeric;
mod program;
mod ptx;
mod summary;
mod tensor_core;
mod tensor_map;
mod tma;

pub use card::{Card, UnknownCard};
pub use config::{Config, Launch};
pub use finding::{Allowance, AllowanceError, Finding, FindingKind, Site, SourceLocation};
pub use gpu::Gpu;
pub use machine::total_steps;
pub use memory::global::{BadAddress, OutOfMemory};
pub use module::Module;
pub use program::{Entry, Param};
pub use ptx::ParseError;
pub use summary::{BankConflicts, Inexact, Inexactness, LineCounters, Summary, Traffic};
pub use tensor_map::{ElementType, OobFill, Swizzle, TensorMap, TensorMapError};
