//! A transformer as the weight matrices that it multiplies by.
//!
//! A [`Model`] comes from a Hugging Face config, a [`Preset`] or plain [`Sizes`]. A [`Step`] lists the GEMMs of one
//! training step, and the [`planner`] predicts the memory and speed of serving the model on several GPUs. This crate
//! serves the `tilewright` command, and is not a stable interface.

mod config_file;
mod families;
mod keys;
mod layer;
mod linear;
mod model;
pub mod planner;
mod presets;
mod sizes;
mod step;
mod window;

pub use config_file::{from_config, from_json};
pub use keys::MAX_SIZE;
pub use layer::{Heads, Layer};
pub use linear::{Linear, Routing, Sharding};
pub use model::Model;
pub use presets::Preset;
pub use sizes::Sizes;
pub use step::{LayerKind, Step, Tokens, Use};
pub use window::Window;
