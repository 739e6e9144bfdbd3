//! Compiles Tilewright kernels to checked PTX from a build script.
