//! The simulator's checker on real kernels: faults planted in their PTX, its reports, and its counters.

mod planted;
mod product;
mod reports;
mod tensor_memory;
