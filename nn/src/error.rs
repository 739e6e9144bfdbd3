//! The crate's error type.

use std::path::PathBuf;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, with the numbers and the way out.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum Error {
    /// An error from the runtime, such as a failed allocation or launch.
    #[error(transparent)]
    Runtime(#[from] tilewright::Error),

    /// A layer's sizes or options are invalid.
    #[error("cannot make {layer}: {reason}")]
    #[non_exhaustive]
    BadLayer { layer: &'static str, reason: String },

    /// An argument does not suit the layer.
    #[error("cannot run {layer}: {reason}")]
    #[non_exhaustive]
    BadInput { layer: &'static str, reason: String },

    /// A checkpoint cannot be written, is damaged, or is another model's.
    #[error("cannot {action} the checkpoint {}: {reason}", .path.display())]
    #[non_exhaustive]
    Checkpoint { action: &'static str, path: PathBuf, reason: String },

    /// A pretrained model's files are damaged, or describe a model that cannot be run.
    #[error("cannot load the model {}: {reason}", .path.display())]
    #[non_exhaustive]
    Model { path: PathBuf, reason: String },
}

/// Returns this variant of [`Error`] for a layer unless the condition holds.
macro_rules! require {
    ($condition:expr, $variant:ident($layer:expr), $($reason:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::$variant { layer: $layer, reason: format!($($reason)*) });
        }
    };
}
pub(crate) use require;
