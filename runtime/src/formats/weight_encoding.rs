//! Writes one block of any weight format, on the host.

use tilewright_dsl::weight_format::{Factor, Multipliers};

use crate::{WeightFormat, f16};

/// A block's fields, before they are packed.
pub(crate) struct Fields {
    /// The scale and the offset. The offset has the sign with which it is added.
    pub factors: [f16; 2],
    /// Each factor's multiplier for each sub-block.
    pub multipliers: [Vec<i32>; 2],
    pub codes: Vec<u8>,
}

/// The weights that share a scale.
pub(crate) fn sub_block_len(format: WeightFormat) -> usize {
    match format.layout().scale.multipliers {
        Multipliers::None => format.block_len(),
        Multipliers::BytesOf16 => 16,
        _ => 32,
    }
}

/// The least and the largest multiplier of a factor.
pub(crate) fn multiplier_range(factor: Factor) -> [i32; 2] {
    match factor.multipliers {
        Multipliers::None => [1, 1],
        Multipliers::BytesOf16 | Multipliers::BytesOf32 => [-127, 127],
        Multipliers::PackedScales | Multipliers::PackedMinimums => [0, 63],
    }
}

fn put_factor(block: &mut [u8], factor: Factor, half: f16, multipliers: &[i32]) {
    block[factor.start as usize..][..2].copy_from_slice(&(half.to_bits() ^ factor.sign as u16).to_le_bytes());
    let bytes = &mut block[factor.multipliers_start as usize..];
    let first = if factor.multipliers == Multipliers::PackedMinimums { 4 } else { 0 };
    for (index, multiplier) in multipliers.iter().map(|&multiplier| multiplier as u8).enumerate() {
        match factor.multipliers {
            Multipliers::None => {}
            Multipliers::BytesOf16 | Multipliers::BytesOf32 => bytes[index] = multiplier,
            _ if index < 4 => bytes[first + index] |= multiplier,
            _ => {
                bytes[4 + index] |= (multiplier & 0xF) << first;
                bytes[first + index - 4] |= multiplier >> 4 << 6;
            }
        }
    }
}

impl Fields {
    pub fn pack(&self, format: WeightFormat) -> Vec<u8> {
        let (layout, mut block) = (format.layout(), vec![0; format.block_bytes()]);
        for (at, factor) in
            [layout.scale, layout.offset].into_iter().enumerate().take(1 + usize::from(layout.has_offset))
        {
            put_factor(&mut block, factor, self.factors[at], &self.multipliers[at]);
        }
        for (index, &code) in self.codes.iter().enumerate() {
            let mut code = u32::from(code);
            for [byte, shift, bits] in
                layout.codes.map(|field| field.place(index as u32)).into_iter().filter(|it| it[2] > 0)
            {
                block[byte as usize] |= ((code & ((1 << bits) - 1)) << shift) as u8;
                code >>= bits;
            }
        }
        block
    }

    /// Rounds a block's values to the nearest codes, under scales that span each sub-block's extremes.
    pub fn nearest(format: WeightFormat, values: &[f32]) -> Self {
        let (layout, sub_blocks) = (format.layout(), values.chunks(sub_block_len(format)));
        let (middle, top) = ((1 << (layout.bits() - 1)) as f32, ((1 << layout.bits()) - 1) as f32);
        let has_unsigned = |factor| multiplier_range(factor)[0] == 0;
        let ideal = |values: &[f32]| {
            let (least, most) =
                values.iter().fold((f32::MAX, f32::MIN), |(low, high), &it| (low.min(it), high.max(it)));
            // An unsigned multiplier needs offsets of one sign.
            let least = if has_unsigned(layout.offset) { least.min(0.0) } else { least };
            match () {
                () if !values.iter().all(|value| value.is_finite()) => [f32::NAN; 2],
                () if layout.has_offset => [(most - least) / top, least],
                () if has_unsigned(layout.scale) => [extreme(values).abs() / (middle - 1.0), 0.0],
                () => [extreme(values) / -middle, 0.0],
            }
        };
        let ideals: Vec<_> = sub_blocks.clone().map(ideal).collect();
        let [(scale, of_scale, scales), (offset, of_offset, offsets)] =
            [0, 1].map(|at| share([layout.scale, layout.offset][at], ideals.iter().map(|it| it[at]).collect()));
        let codes = sub_blocks.zip(scales.iter().zip(&offsets)).flat_map(|(values, (&scale, &offset))| {
            let inverse = if scale == 0.0 { 0.0 } else { scale.recip() };
            let zero = if layout.has_offset { 0.5 } else { middle + 0.5 };
            let flip = if layout.bits() == 8 { 0x80 } else { 0 };
            values.iter().map(move |value| ((value - offset) * inverse + zero).min(top) as u8 ^ flip)
        });
        Self { factors: [scale, offset], multipliers: [of_scale, of_offset], codes: codes.collect() }
    }
}

/// The first value of the largest magnitude, or a NaN.
fn extreme(values: &[f32]) -> f32 {
    values.iter().fold(0.0, |most: f32, &value| if value.abs() > most.abs() || value.is_nan() { value } else { most })
}

/// Splits the sub-blocks' ideal factors into an `f16` and multipliers. Also returns the factors to round the codes by.
fn share(factor: Factor, ideals: Vec<f32>) -> (f16, Vec<i32>, Vec<f32>) {
    if factor.multipliers == Multipliers::None {
        // ggml rounds the codes by the f32 factor.
        return (f16::from_f32(ideals[0]), vec![1], ideals);
    }
    let [least, most] = multiplier_range(factor);
    let half = f16::from_f32(extreme(&ideals) / most as f32);
    let multipliers: Vec<_> =
        ideals.iter().map(|ideal| ((ideal / half.to_f32()).round() as i32).clamp(least, most)).collect();
    let factors = multipliers.iter().map(|&multiplier| half.to_f32() * multiplier as f32).collect();
    (half, multipliers, factors)
}
