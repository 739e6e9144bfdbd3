//! What lies behind the public `Stream` and `Tensor`: device memory, and the state that each stream keeps.
//!
//! Nothing here holds a `Device`, because a device holds the state of its default stream.

mod buffer;
mod dependency;
mod progress;
mod recording;
mod state;
mod workspace;

pub(crate) use self::buffer::Buffer;
pub(crate) use self::dependency::{Dependency, share_dependencies};
pub(crate) use self::progress::{Mark, Oldest, Progress};
pub(crate) use self::recording::{HostStep, Recording, refuse_if_capturing};
pub(crate) use self::state::{FAULT_WORD_BYTES, Owner, StreamState};
pub(crate) use self::workspace::is_idle;
