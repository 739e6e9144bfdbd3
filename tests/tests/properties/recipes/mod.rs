//! The quantisers, bit for bit against scalar references, and on the vectors of Transformer Engine's rules.

mod delayed;
mod edges;
mod fixtures;
mod reference;
mod refusals;
mod shapes;
mod stochastic;
mod vectors;
mod widening;
