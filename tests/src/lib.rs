//! Tilewright's kernels against the reference, on any device.
