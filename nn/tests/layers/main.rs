//! The layers against an f64 reference, on the device that `TILEWRIGHT_DEVICE` names.

mod attention;
mod checkpoints;
mod comparison;
mod decoding;
mod differences;
mod fixtures;
mod fusion;
mod generation;
mod gradients;
mod graphs;
mod mixture;
mod models;
mod optimizer;
mod parallel;
mod quantized;
mod ranks;
mod recipes;
mod refusals;
mod tape;
mod tutorial;
