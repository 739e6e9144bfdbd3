//! The first steps of the tutorial. Each computes D[M, N] = A[M, K] W[N, K]ᵀ.

pub mod per_thread;
pub mod shared;
pub mod small_tile;
