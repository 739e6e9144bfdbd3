//! A convolution's weight gradient.

mod edges;
mod fixtures;
mod ordering;
mod refusals;
mod same_bits;
mod variants;
