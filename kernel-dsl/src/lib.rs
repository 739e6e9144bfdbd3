//! Tiled tensor-core GPU kernels in safe Rust.
