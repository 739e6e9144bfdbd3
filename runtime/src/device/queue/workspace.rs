//! Scratch memory that the operations of one stream use in turn.

use std::sync::Arc;

use super::buffer::Buffer;

/// A stream's workspace buffers. There is one, unless threads queue operations at once and their launches interleave.
#[derive(Default)]
pub(crate) struct Workspaces(Vec<Arc<Buffer>>);

pub(crate) fn is_idle(buffer: &Arc<Buffer>) -> bool {
    Arc::strong_count(buffer) == 1
}

impl Workspaces {
    pub fn find(&self, bytes: usize) -> Option<Arc<Buffer>> {
        self.0.iter().find(|buffer| is_idle(buffer) && buffer.bytes >= bytes as u64).cloned()
    }

    pub fn add(&mut self, buffer: Arc<Buffer>) -> Arc<Buffer> {
        self.0.push(buffer.clone());
        buffer
    }

    pub fn free_idle(&mut self) {
        self.0.retain(|buffer| !is_idle(buffer));
    }

    pub fn holds(&self, wanted: &Arc<Buffer>) -> bool {
        self.0.iter().any(|buffer| Arc::ptr_eq(buffer, wanted))
    }

    pub fn into_buffers(self) -> Vec<Arc<Buffer>> {
        self.0
    }
}
