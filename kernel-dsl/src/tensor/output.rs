//! An output matrix, as a kernel parameter.

use super::map::prefetch_map;
use crate::instruction::bulk::TensorMap;
use crate::parameter::{Deferred, Kind, Parameter, Reader};

/// A matrix that tiles are stored into. Each launch chooses its strides and its float type.
pub struct Output {
    pub(crate) map: TensorMap,
    pub(crate) layout: Deferred,
    /// 0 if it gives only the product's shape, as under a strip epilogue, and otherwise 1. It must fold to a constant.
    pub(crate) is_stored: u32,
}

// SAFETY: `read` takes exactly the words that the runtime writes for this `Kind`.
unsafe impl Parameter for Output {
    const KIND: Kind = Kind::Output;

    #[inline(always)]
    unsafe fn read(words: &mut Reader<'_>) -> Self {
        let (map, layout) = words.output();
        if layout.is_mapped() {
            prefetch_map(map);
        }
        Self { map, layout, is_stored: 1 }
    }
}

impl Output {
    /// A second handle, for a claim. It is private, so that an output has only one schedule.
    #[inline(always)]
    pub(crate) fn alias(&self) -> Self {
        Self { ..*self }
    }
}
