//! Tilewright's stock GPU kernels.
