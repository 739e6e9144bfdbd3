//! Tensor maps, and their stand-in on `sm_80`.

use crate::instruction::bulk::{self, TensorMap};
use crate::instruction::special;

/// The `sm_80` stand-in for a tensor map: a batch of matrices whose lines are contiguous and 16-byte aligned.
#[derive(Clone, Copy)]
pub struct PlainMap {
    /// The address of the first element.
    pub address: u64,
    /// The elements in a line, the lines in a matrix, and the matrices in the batch.
    pub dims: [u32; 3],
    /// The line stride and the batch stride.
    pub strides_bytes: [u64; 2],
}

impl PlainMap {
    /// The words that take the tensor map's place.
    pub fn to_words(self) -> [u64; 16] {
        let (mut words, [len, lines, batches]) = ([0; 16], self.dims.map(u64::from));
        words[..6].copy_from_slice(&[self.address, len, lines, batches, self.strides_bytes[0], self.strides_bytes[1]]);
        words
    }

    #[inline(always)]
    pub(crate) fn from_words(words: &[u64]) -> Self {
        let dims = [words[1] as u32, words[2] as u32, words[3] as u32];
        Self { address: words[0], dims, strides_bytes: [words[4], words[5]] }
    }
}

/// Starts fetching a tensor map, so that the first copy does not wait for it.
#[inline(always)]
pub(crate) fn prefetch_map(map: TensorMap) {
    if special::has_tma() && special::thread_idx_x() == 0 {
        // SAFETY: the map is a parameter of this kernel.
        unsafe { bulk::prefetch(map) }
    }
}
