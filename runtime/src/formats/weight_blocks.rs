//! Quantised weights on the host, as a file holds them.

use std::fmt;
use std::ops::Range;

use crate::error::{Error, Result};
use crate::formats::weight_encoding::Fields;
use crate::{WeightFormat, f16};

/// The blocks of a matrix \[N, K\] or of a batch \[G, N, K\], row after row, as ggml and GGUF files keep them.
#[derive(Clone, PartialEq, Eq)]
pub struct WeightBlocks {
    format: WeightFormat,
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

/// The bytes of quantised weights of `shape`, saturating at `usize::MAX`. An invalid shape is an error.
pub(crate) fn byte_count(format: WeightFormat, shape: &[usize]) -> Result<usize> {
    let block = format.block_len();
    match shape {
        [_, cols] | [_, _, cols] if cols.is_multiple_of(block) => Ok(shape[..shape.len() - 1]
            .iter()
            .fold(cols / block * format.block_bytes(), |all, &size| all.saturating_mul(size))),
        _ => Err(Error::shape(format!(
            "{format} weights are [N, K] or [G, N, K], with K a multiple of {block}; these are {shape:?}"
        ))),
    }
}

impl WeightBlocks {
    /// Wraps `bytes`, after checking that their length matches `shape` and that K is a whole number of blocks.
    pub fn new(format: WeightFormat, shape: impl AsRef<[usize]>, bytes: Vec<u8>) -> Result<Self> {
        let (shape, given) = (shape.as_ref().to_vec(), bytes.len());
        match byte_count(format, &shape)? {
            wanted if wanted == given => Ok(Self { format, shape, bytes }),
            wanted => {
                Err(Error::shape(format!("{format} weights of shape {shape:?} take {wanted} bytes, not {given}")))
            }
        }
    }

    /// Quantises row-major values to the nearest codes, under scales that span each block's extremes.
    pub(crate) fn nearest(format: WeightFormat, shape: &[usize], values: &[f32]) -> Result<Self> {
        let blocks = values.chunks_exact(format.block_len()).map(|block| Fields::nearest(format, block).pack(format));
        Self::new(format, shape, blocks.flatten().collect())
    }

    /// The quantisation format.
    pub fn format(&self) -> WeightFormat {
        self.format
    }

    /// The shape in values: \[N, K\] or \[G, N, K\].
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The raw bytes of the blocks.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// A copy of these ranges along `axis`, one after another. Along K they must hold whole blocks.
    pub fn gather(&self, axis: usize, ranges: &[Range<usize>]) -> Result<Self> {
        let (shape, last) = (&self.shape, self.shape.len() - 1);
        let size = *shape.get(axis).ok_or_else(|| Error::shape(format!("shape {shape:?} has no axis {axis}")))?;
        let unit = if axis == last { self.format.block_len() } else { 1 };
        let is_cut = |range: &&Range<usize>| !range.start.is_multiple_of(unit) || !range.end.is_multiple_of(unit);
        if let Some(range) = ranges.iter().find(|range| range.start > range.end || range.end > size) {
            return Err(Error::shape(format!("{range:?} is not within axis {axis} of shape {shape:?}")));
        } else if let Some(range) = ranges.iter().find(is_cut) {
            return Err(Error::shape(format!("{range:?} cuts a block of {}; use multiples of {unit}", self.format)));
        }
        let mut gathered = Self { format: self.format, shape: shape.clone(), bytes: Vec::new() };
        gathered.shape[axis] = ranges.iter().map(Range::len).sum();
        if !self.bytes.is_empty() {
            let run_bytes = self.bytes.len() / shape[..axis].iter().product::<usize>();
            let unit_bytes = run_bytes / (size / unit);
            for (run, range) in
                self.bytes.chunks(run_bytes).flat_map(|run| ranges.iter().map(move |range| (run, range)))
            {
                gathered.bytes.extend(&run[range.start / unit * unit_bytes..range.end / unit * unit_bytes]);
            }
        }
        Ok(gathered)
    }

    /// Concatenates `parts` along their first axis. Their formats and their other axes must match.
    pub fn stack(parts: &[Self]) -> Result<Self> {
        let (first, others) =
            parts.split_first().ok_or_else(|| Error::shape("there are no blocks to stack".to_owned()))?;
        others.iter().try_fold(first.clone(), |mut all, next| {
            if (next.format, &next.shape[1..]) != (all.format, &all.shape[1..]) {
                let [first, next] = [first, next].map(|it| format!("{} {:?}", it.format, it.shape));
                return Err(Error::shape(format!("{next} cannot be stacked under {first}")));
            }
            all.shape[0] = all.shape[0].saturating_add(next.shape[0]);
            all.bytes.extend(&next.bytes);
            Ok(all)
        })
    }

    /// The values in row-major order, with the bits that ggml gives them.
    pub fn to_f32(&self) -> Vec<f32> {
        let (layout, mut values) = (self.format.layout(), Vec::with_capacity(self.shape.iter().product()));
        for block in self.bytes.chunks(self.format.block_bytes()) {
            let byte = |at: u32| u32::from(block[at as usize]);
            let [scale, offset] = [layout.scale, layout.offset].map(|it| f16::from_bits(it.half(byte) as u16).to_f32());
            values.extend((0..self.format.block_len() as u32).map(|index| {
                let (scale, code) = (scale * layout.scale.multiplier(index, byte) as f32, layout.code(index, byte));
                match layout.bits() {
                    _ if layout.has_offset => {
                        scale * code as f32 + offset * layout.offset.multiplier(index, byte) as f32
                    }
                    8 => scale * f32::from(code as i8),
                    bits => scale * (code as i32 - (1 << (bits - 1))) as f32,
                }
            }));
        }
        values
    }
}

impl fmt::Debug for WeightBlocks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WeightBlocks").field("format", &self.format).field("shape", &self.shape).finish_non_exhaustive()
    }
}
