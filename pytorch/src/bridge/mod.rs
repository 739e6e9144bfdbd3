//! Python's arrays, streams and memory as the runtime's. It trusts the addresses that PyTorch and NumPy report.
#![allow(missing_docs, reason = "it is not a public interface")]

mod allocator;
pub mod array;
mod backend;
mod dlpack;
pub mod failure;
pub mod scope;
pub mod torch;
