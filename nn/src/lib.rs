//! Transformer layers, each with a forward pass and an explicit backward pass, in bf16 or under any
//! [recipe](tilewright::recipe).
//!
//! There is no autograd. [`Layer::forward`] returns the saved state that [`Layer::backward`] takes, and the backward
//! pass accumulates into the gradients of the layer's [`Parameter`]s. Names and defaults are Transformer Engine's.
//!
//! ```
//! use tilewright::{DType, Device};
//! use tilewright_nn::{AdamW, Context, Layer, Module, Options, TransformerLayer};
//!
//! let device = Device::best()?;
//! let context = Context::new(&device)?;
//! let layer = TransformerLayer::new(&context, 64, 128, 1, Options::new())?;
//! layer.set_recipe(&context, Some("delayed".parse()?))?;
//!
//! let x = device.random(DType::BF16, [2, 8, 64], 1)?.typed()?;
//! let (y, saved) = layer.forward(&context, &x)?;
//! // y is the gradient of half the sum of its squares.
//! let dx = layer.backward(&context, saved, &y)?;
//! AdamW::new(1e-3).step(&context, &layer)?;
//! assert_eq!(dx.shape(), x.shape());
//! # Ok::<(), tilewright_nn::Error>(())
//! ```

mod adamw;
mod attention;
mod checkpoint;
mod context;
#[cfg(feature = "decoder")]
pub mod decoder;
mod embedding;
mod error;
mod frozen;
mod gpt;
mod grouped_linear;
mod kv_cache;
#[doc(hidden)]
pub mod launch;
mod layer;
mod linear;
mod loss;
mod mixture;
mod mlp;
mod module;
mod norm;
mod norm_linear;
mod options;
mod parallel;
mod parameter;
#[doc(hidden)]
pub mod products;
mod projection;
mod revision;
mod rows;
mod self_attention;
mod tokens;
mod transformer;

pub use adamw::AdamW;
pub use attention::Attention;
pub use checkpoint::Checkpoint;
pub use context::Context;
pub use embedding::Embedding;
pub use error::{Error, Result};
pub use gpt::{Gpt, GptShape};
pub use grouped_linear::GroupedLinear;
pub use kv_cache::KvCache;
pub use layer::{Layer, Saved};
pub use linear::Linear;
pub use loss::{Loss, cross_entropy};
pub use mixture::MixtureOfExperts;
pub use mlp::LayerNormMLP;
pub use module::{Module, Parts};
pub use norm::{LayerNorm, RMSNorm};
pub use norm_linear::LayerNormLinear;
pub use options::{Activation, Normalization, Options, ParallelMode, RotaryPairs};
pub use parallel::Share;
pub use parameter::Parameter;
pub use tokens::Tokens;
pub use transformer::TransformerLayer;
