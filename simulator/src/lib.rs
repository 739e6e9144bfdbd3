//! Runs PTX on the CPU and reports its faults.
