//! The quantised weights of a case.

use super::case::Case;
use super::values::{Pattern, Values};
use crate::device::Tensor;
use crate::error::Result;
use crate::formats::weight_blocks::WeightBlocks;
use crate::ops::weights::QuantizedWeights;
use crate::{DType, GemmVariant, WeightFormat};

const BLOCK: usize = WeightFormat::BLOCK;

impl Case {
    /// The nearest case that the variant can take. Quantised weights come in whole blocks, and are never swapped.
    pub fn suited_to(&self, variant: &GemmVariant) -> Self {
        let [m, n, k] = self.shape;
        let whole = if k < BLOCK { k.next_multiple_of(BLOCK) } else { k - k % BLOCK };
        variant
            .tile
            .weights
            .map_or_else(|| self.clone(), |_| Self { shape: [m, n, whole], swap: false, ..self.clone() })
    }
}

/// Quantised weights that replace `b`, if the variant takes them. They use every code, and are finite.
pub(super) fn make(variant: &GemmVariant, case: &Case, b: &Tensor) -> Result<Option<QuantizedWeights>> {
    let Some(format) = variant.tile.weights else { return Ok(None) };
    let (mut values, count, is_q4) = (Values(!case.seed), b.len() / BLOCK, format == WeightFormat::Q4_0);
    let (scales, is_positive) = match case.pattern {
        Pattern::NonFinite => (values.floats(DType::F16, Pattern::Normal, count), false),
        pattern => (values.floats(DType::F16, pattern, count), pattern == Pattern::OneSigned),
    };
    let mut bytes = Vec::with_capacity(count * format.block_bytes());
    for scale in scales {
        // A power of two brings the weights near to 1, and leaves small integers exact.
        let scale = crate::f16::from_bits(scale as u16).to_f32() / if is_q4 { 4.0 } else { 64.0 };
        bytes.extend(crate::f16::from_f32(scale).to_bits().to_le_bytes());
        bytes.extend((2..format.block_bytes()).map(|_| match (values.below(256) as u8, is_positive, is_q4) {
            (codes, false, _) => codes,
            (codes, true, true) => codes | 0x88,
            (code, true, false) => code & 0x7F,
        }));
    }
    QuantizedWeights::upload(b.device(), &WeightBlocks::new(format, b.t().shape(), bytes)?).map(Some)
}
