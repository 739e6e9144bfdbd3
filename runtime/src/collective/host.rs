//! Reductions on the CPU.

use crate::device::{Stream, Tensor};
use crate::error::Result;
use crate::{DType, Float, bf16, f16, rounding};

/// Reduces the ranks' little-endian buffers element by element: a sum for floats, and a maximum for `u32`.
pub(super) fn reduce(dtype: DType, ranks: &[&[u8]]) -> Vec<u8> {
    fn sum<T: Float>(words: &mut dyn Iterator<Item = u64>) -> u64 {
        T::from_f32(words.map(|word| T::from_word(word).to_f32()).sum()).to_word()
    }
    let size = dtype.bytes();
    let element = |at: usize| {
        let mut words = ranks.iter().map(|bytes| rounding::word(&bytes[at..][..size]));
        let word = match dtype {
            DType::F32 => sum::<f32>(&mut words),
            DType::F16 => sum::<f16>(&mut words),
            DType::BF16 => sum::<bf16>(&mut words),
            _ => words.max().unwrap_or(0),
        };
        word.to_le_bytes().into_iter().take(size)
    };
    (0..ranks[0].len()).step_by(size).flat_map(element).collect()
}

/// Overwrites a row-major tensor with `bytes`, after the work queued on `stream`.
pub(super) fn write(stream: &Stream, tensor: &Tensor, bytes: &[u8]) -> Result<()> {
    stream.copy(&tensor.device().upload_bytes(tensor.dtype(), bytes, tensor.shape())?, tensor)
}
