//! The quantised weights of a case.

use super::case::Case;
use super::case::groups::GroupedCall;
use super::values::{Pattern, Values};
use crate::device::Tensor;
use crate::error::Result;
use crate::formats::weight_blocks::WeightBlocks;
use crate::formats::weight_encoding::{Fields, multiplier_range, sub_block_len};
use crate::launch::SCALE_SIDE;
use crate::ops::weights::QuantizedWeights;
use crate::{DType, GemmVariant, f16};

/// With multipliers up to this, a weight of small integers has at most eight significant bits.
const SMALL_MULTIPLIER: i32 = 3;

impl Case {
    /// The nearest case that the variant can take. Quantised weights come in whole blocks, and are never swapped.
    /// Microscaled groups along K are padded, and fp4 comes in pairs.
    pub fn suited_to(&self, variant: &GemmVariant) -> Self {
        if variant.tile.is_microscaled() {
            let mut case = self.clone();
            if let Some(groups) = case.groups.as_mut().filter(|groups| groups.call == GroupedCall::WGRAD) {
                let spare = case.shape[2] - groups.end();
                groups.sizes.iter_mut().for_each(|size| *size = size.next_multiple_of(SCALE_SIDE));
                case.shape[2] = groups.end() + spare;
            }
            case.shape[2] = case.shape[2].next_multiple_of(if variant.inputs.0 == DType::U8 { 2 } else { 1 });
            return case;
        }
        let Some(format) = variant.tile.weights else { return self.clone() };
        let ([m, n, k], block) = (self.shape, format.block_len());
        let whole = if k < block { k.next_multiple_of(block) } else { k - k % block };
        Self { shape: [m, n, whole], swap: false, ..self.clone() }
    }
}

/// Quantised weights that replace `b`, if the variant takes them. They use every code, and are finite.
pub(super) fn make(variant: &GemmVariant, case: &Case, b: &Tensor) -> Result<Option<QuantizedWeights>> {
    let Some(format) = variant.tile.weights else { return Ok(None) };
    let (mut values, count, layout) = (Values(!case.seed), b.len() / format.block_len(), format.layout());
    let pattern = if case.pattern == Pattern::NonFinite { Pattern::Normal } else { case.pattern };
    let (is_positive, middle) = (pattern == Pattern::OneSigned, 1 << (layout.bits() - 1));
    let ranges = [layout.scale, layout.offset].map(multiplier_range).map(|[least, most]| {
        let most = if pattern == Pattern::Integers { most.min(SMALL_MULTIPLIER) } else { most };
        [least.max(if is_positive { 0 } else { -most }), most]
    });
    // A power of two brings the weights near to 1, and leaves small integers exact.
    let unit = (middle / 2 * (ranges[0][1] as usize).next_power_of_two()) as f32;
    let mut bytes = Vec::with_capacity(count * format.block_bytes());
    for &halves in values.floats(DType::F16, pattern, 2 * count).as_chunks::<2>().0 {
        let factors = halves.map(|half| f16::from_f32(f16::from_bits(half as u16).to_f32() / unit));
        let sub_blocks = 0..format.block_len() / sub_block_len(format);
        let mut draw = |[least, most]: [i32; 2]| least + values.below((most - least + 1) as usize) as i32;
        let multipliers = ranges.map(|range| sub_blocks.clone().map(|_| draw(range)).collect());
        let codes = (0..format.block_len()).map(|_| match (values.below(2 * middle), is_positive, layout.bits()) {
            (code, false, _) => code as u8,
            (code, true, 8) => code as u8 & 0x7F,
            (code, true, _) => (code | middle) as u8,
        });
        bytes.extend(Fields { factors, multipliers, codes: codes.collect() }.pack(format));
    }
    QuantizedWeights::upload(b.device(), &WeightBlocks::new(format, b.t().shape(), bytes)?).map(Some)
}
