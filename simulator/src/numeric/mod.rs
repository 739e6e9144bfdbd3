//! PTX's types, and float arithmetic that rounds as the GPU does.

pub(crate) mod directed;
pub(crate) mod float;
pub(crate) mod narrow;
pub(crate) mod types;
