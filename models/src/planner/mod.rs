//! Predicts the memory and speed of one sequence when a model is split over GPUs. `docs/parallel.md` gives the model's
//! reasoning and its errors.

mod machine;
mod predict;

pub use machine::{Gpu, Link, Machine, Runner};
pub use predict::{Prediction, Request, Setting, Split};
