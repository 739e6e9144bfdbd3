//! Scratch memory that the operations of one stream use in turn.

use std::sync::Arc;

use crate::tensor::Buffer;
use crate::{DType, Result, Stream, Tensor};

/// One buffer, unless several threads queue operations on the stream at once: their launches may interleave.
#[derive(Default)]
pub(super) struct Workspaces(Vec<Arc<Buffer>>);

pub(super) fn is_idle(buffer: &Arc<Buffer>) -> bool {
    Arc::strong_count(buffer) == 1
}

impl Workspaces {
    /// An idle buffer of at least `bytes`, if there is one.
    pub fn find(&self, bytes: usize) -> Option<Arc<Buffer>> {
        self.0.iter().find(|buffer| is_idle(buffer) && buffer.bytes >= bytes as u64).cloned()
    }

    pub fn add(&mut self, stream: &Stream, bytes: usize) -> Result<Arc<Buffer>> {
        let buffer = stream.empty(DType::U8, [bytes])?.buffer().clone();
        self.0.push(buffer.clone());
        Ok(buffer)
    }

    pub fn free_idle(&mut self) {
        self.0.retain(|buffer| !is_idle(buffer));
    }

    pub fn holds(&self, tensor: &Tensor) -> bool {
        self.0.iter().any(|buffer| Arc::ptr_eq(buffer, tensor.buffer()))
    }

    pub fn into_buffers(self) -> Vec<Arc<Buffer>> {
        self.0
    }
}
