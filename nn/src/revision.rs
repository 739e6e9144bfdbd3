//! Keeping a graph from replaying work on memory that a layer no longer uses.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::{Context, Result};

/// Counts the times that a layer has replaced its quantised weights or its quantisers.
#[derive(Debug, Default)]
pub(crate) struct Revision(Arc<AtomicU64>);

impl Revision {
    pub fn advance(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }

    /// Makes the graph that is being captured, if there is one, refuse to launch after the next change.
    pub fn pin(&self, context: &Context) -> Result<()> {
        if !context.stream.is_capturing() {
            return Ok(());
        }
        let (current, captured) = (self.0.clone(), self.0.load(Ordering::Relaxed));
        let reason =
            "`set_recipe` or `load_quantized` has changed a layer since the graph was captured; capture it again";
        let check = move || if current.load(Ordering::Relaxed) == captured { Ok(()) } else { Err(reason.to_owned()) };
        Ok(context.stream.before_each_replay(check)?)
    }
}
