//! Flash attention, for heads of 64 and 128.
//!
//! The backward pass is two kernels, one for the queries and one for the keys and values. That takes seven products
//! where one kernel takes five, but no sum crosses blocks, so the bits never depend on timing.

pub mod forward;
pub mod job;
pub mod keys;
pub mod queries;
