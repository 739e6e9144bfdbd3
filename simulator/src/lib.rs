//! Runs PTX on the CPU.

mod finding;
mod gpu;
mod launch;
mod memory;
mod module;
#[allow(dead_code)]
mod narrow;
#[allow(dead_code, unused_imports)]
mod tensor_core;
mod tensor_map;
#[allow(dead_code)]
mod tma;

pub use finding::{Finding, FindingKind, SourceLocation};
pub use gpu::{Config, Gpu};
pub use launch::{Launch, Summary};
pub use memory::global::{BadAddress, OutOfMemory};
pub use module::{Entry, Module, ParseError};
pub use tensor_map::{ElementType, OobFill, Swizzle, TensorMap, TensorMapError};
