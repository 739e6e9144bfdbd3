//! Devices, tensors and fast matrix products on kernels written in Rust.
