//! The suites of `tilewright bench`, and the linear layers of `tilewright profile`.

pub(crate) mod block;
pub(crate) mod cookbook;
pub(crate) mod dense;
mod fused;
pub(crate) mod grouped;
pub(crate) mod host;
#[cfg(feature = "layers")]
pub(crate) mod layer;
pub(crate) mod linear;
mod models;
pub(crate) mod q4;
pub(crate) mod quantize;
pub(crate) mod rows;
pub(crate) mod wgrad;
