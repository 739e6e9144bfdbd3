//! Grouped products.

mod bad_sizes;
mod edges;
mod experts;
mod options;
mod refusals;
mod sizes;
mod variants;
