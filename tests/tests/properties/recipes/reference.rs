//! Each recipe one value at a time, from its definition. It rounds by searching tables, and shares no code with the
//! kernels.

use std::sync::LazyLock;

use tilewright::recipe::{Fp8Format, Recipe, Role};
use tilewright::{DType, bf16};

/// A format's finite magnitudes, by code.
pub struct Format(Vec<f32>);

pub static E2M1: LazyLock<Format> = LazyLock::new(|| Format::new(1, 1, 7));
pub static E4M3: LazyLock<Format> = LazyLock::new(|| Format::new(3, 7, 0x7E));
pub static E5M2: LazyLock<Format> = LazyLock::new(|| Format::new(2, 15, 0x7B));

const DIAGONAL: &[u8; 16] = b"+++-+------+-+--";

impl Format {
    fn new(fraction_bits: i32, bias: i32, last: i32) -> Self {
        let value = |code: i32| {
            let (exponent, fraction) = (code >> fraction_bits, code % (1 << fraction_bits));
            let significand = if exponent == 0 { fraction } else { fraction + (1 << fraction_bits) };
            significand as f32 * 2f32.powi(exponent.max(1) - bias - fraction_bits)
        };
        Self((0..=last).map(value).collect())
    }

    fn largest(&self) -> f32 {
        self.0[self.0.len() - 1]
    }

    /// The code below a magnitude, and how far that is on the way to the next. It saturates.
    fn locate(&self, magnitude: f32) -> (u8, f64) {
        let magnitude = magnitude.min(self.largest());
        let below = (self.0.partition_point(|&value| value <= magnitude) - 1).min(self.0.len() - 2);
        let (low, high) = (f64::from(self.0[below]), f64::from(self.0[below + 1]));
        (below as u8, (f64::from(magnitude) - low) / (high - low))
    }

    fn nearest(&self, magnitude: f32) -> u8 {
        let (below, way) = self.locate(magnitude);
        below + u8::from(way > 0.5 || way == 0.5 && below % 2 == 1)
    }

    pub fn to_fp8(&self, value: f32) -> u8 {
        if value.is_nan() { 0x7F } else { self.nearest(value.abs()) | u8::from(value.is_sign_negative()) << 7 }
    }
}

/// A quantised batch, with a code to a byte and each scale as its bits, all in row-major order.
#[derive(Debug, Default, PartialEq)]
pub struct Bits {
    pub codes: Vec<u8>,
    pub block_scales: Vec<u32>,
    pub tensor_scale: Option<u32>,
}

/// A quantiser's state when it is called.
#[derive(Clone, Copy)]
pub struct Call {
    pub recipe: Recipe,
    pub role: Role,
    /// `None` until an update has seen data.
    pub delayed_scale: Option<f32>,
    /// The calls before it.
    pub number: u32,
}

pub fn amax(values: impl IntoIterator<Item = f32>) -> f32 {
    values.into_iter().fold(0.0, |most, value| if value.is_nan() || value.abs() > most { value.abs() } else { most })
}

fn finite_or_nan(value: f32) -> f32 {
    if value.is_finite() { value } else { f32::NAN }
}

fn scale(amax: f32, epsilon: f32, largest: f32, cap: f32, is_power_of_two: bool) -> f32 {
    let amax = if amax < epsilon { epsilon } else { amax };
    if amax == 0.0 || !amax.is_finite() {
        return 1.0;
    }
    let scale = if (largest / amax).is_finite() { largest / amax } else { cap };
    if is_power_of_two { 2f64.powi(f64::from(scale).log2().floor() as i32) as f32 } else { scale }
}

/// v D H / 4, summed in pairs, fours, eights and sixteens.
fn hadamard(run: &[f32], dtype: DType) -> [f32; 16] {
    fn sum(terms: &[f32]) -> f32 {
        if let [term] = terms { *term } else { sum(&terms[..terms.len() / 2]) + sum(&terms[terms.len() / 2..]) }
    }
    std::array::from_fn(|j| {
        let is_negative = |i: usize| (DIAGONAL[i] == b'-') != ((i & j).count_ones() % 2 == 1);
        let term = |i: usize| run.get(i).unwrap_or(&0.0) * if is_negative(i) { -0.25 } else { 0.25 };
        let value = sum(&std::array::from_fn::<_, 16, _>(term));
        if dtype == DType::BF16 { bf16::from_f32(value).to_f32() } else { value }
    })
}

pub fn philox<const ROUNDS: usize>(mut counter: [u32; 4], mut key: [u32; 2]) -> [u32; 4] {
    for _ in 0..ROUNDS {
        let [a, b, c, d] = counter;
        let ((low_a, high_a), (low_c, high_c)) = (a.carrying_mul(0xD251_1F53, 0), c.carrying_mul(0xCD9E_8D57, 0));
        counter = [high_c ^ b ^ key[0], low_c, high_a ^ d ^ key[1], low_a];
        key = [key[0].wrapping_add(0x9E37_79B9), key[1].wrapping_add(0xBB67_AE85)];
    }
    counter
}

/// How a block's values become codes.
enum Rounding {
    Fp8(f32),
    Fp4(f32),
}

impl Call {
    pub fn first(recipe: Recipe, role: Role) -> Self {
        Self { recipe, role, delayed_scale: None, number: 0 }
    }

    pub fn transforms(&self, is_columnwise: bool) -> bool {
        matches!(self.recipe, Recipe::Nvfp4(it) if it.hadamard && is_columnwise && self.role != Role::Weight)
    }

    fn format(&self) -> &'static Format {
        let format = match self.recipe {
            Recipe::Delayed(settings) => settings.format,
            Recipe::Current(settings) => settings.format,
            Recipe::Block(settings) => settings.format,
            Recipe::Mxfp8(settings) => settings.format,
            _ => return &E2M1,
        };
        if format == Fp8Format::Hybrid && self.role == Role::Gradient { &E5M2 } else { &E4M3 }
    }

    /// One copy. `values` are in its own order, and were of `dtype`.
    pub fn quantize(&self, values: &[f32], extents: [usize; 3], dtype: DType, is_columnwise: bool) -> Bits {
        let ([planes, rows, mut len], mut values) = (extents, values.to_vec());
        if self.transforms(is_columnwise) {
            values =
                values.chunks(len.max(1)).flat_map(|line| line.chunks(16)).flat_map(|it| hadamard(it, dtype)).collect();
            len = len.next_multiple_of(16);
        }
        let (whole, largest) = (amax(values.iter().copied()), self.format().largest());
        let (tensor_scale, block) = match self.recipe {
            Recipe::Delayed(it) => {
                let own = scale(whole, 0.0, largest / 2f32.powi(it.margin as i32), f32::MAX, false);
                (self.delayed_scale.or(Some(own)), None)
            }
            Recipe::Current(it) => (Some(scale(whole, it.epsilon, largest, f32::MAX, it.power_of_two)), None),
            Recipe::Block(it) => (None, Some([if it.squares == Some(self.role) { 128 } else { 1 }, 128])),
            Recipe::Nvfp4(it) => {
                let tall = if it.square_weights && self.role == Role::Weight { 16 } else { 1 };
                (Some(scale(whole, 0.0, 2688.0, f32::MAX, false)), Some([tall, 16]))
            }
            _ => (None, Some([1, 32])),
        };
        let ([tall, long], mut bits) =
            (block.unwrap_or([1, 1]), Bits { codes: vec![0; values.len()], ..Bits::default() });
        for (plane, top) in (0..planes).flat_map(|plane| (0..rows).step_by(tall).map(move |top| (plane, top))) {
            let mut stored = Vec::new();
            for left in (0..len).step_by(long) {
                let places =
                    (top..rows.min(top + tall)).flat_map(|row| (left..len.min(left + long)).map(move |k| (row, k)));
                let index = |(row, k): (usize, usize)| (plane * rows + row) * len + k;
                let most = amax(places.clone().map(|place| values[index(place)]));
                let (scale, rounding) = self.block(most, tensor_scale.unwrap_or(1.0), dtype);
                stored.extend(scale);
                for (row, k) in places {
                    bits.codes[index((row, k))] =
                        self.round(values[index((row, k))], &rounding, [plane, row, k], is_columnwise);
                }
            }
            // NVFP4 repeats a square's scale for each of its rows.
            let copies = if long == 16 { tall.min(rows - top) } else { 1 };
            bits.block_scales.extend(stored.repeat(copies));
        }
        Bits { tensor_scale: tensor_scale.map(|scale| (1.0 / scale).to_bits()), ..bits }
    }

    fn block(&self, amax: f32, tensor_scale: f32, dtype: DType) -> (Option<u32>, Rounding) {
        let largest = self.format().largest();
        match self.recipe {
            Recipe::Block(it) => {
                let cap = if dtype == DType::BF16 { 255.0 * 2f32.powi(120) } else { f32::MAX };
                let scale = scale(amax, it.epsilon, largest, cap, it.power_of_two);
                (Some((1.0 / scale).to_bits()), Rounding::Fp8(scale))
            }
            Recipe::Mxfp8(_) if amax.is_nan() => (Some(255), Rounding::Fp8(f32::NAN)),
            Recipe::Mxfp8(_) => {
                let ratio = f64::from(amax * (1.0 / largest));
                let exponent = (0..254).find(|exponent| 2f64.powi(exponent - 127) >= ratio).unwrap_or(254);
                (Some(exponent as u32), Rounding::Fp8(2f64.powi(127 - exponent) as f32))
            }
            Recipe::Nvfp4(_) => {
                let code = E4M3.to_fp8(finite_or_nan(amax) * (tensor_scale * (1.0 / 6.0)));
                let rounded = E4M3.0.get(usize::from(code)).unwrap_or(&f32::NAN);
                (Some(code.into()), Rounding::Fp4((1.0 / (rounded * (1.0 / tensor_scale))).min(f32::MAX)))
            }
            _ => (None, Rounding::Fp8(tensor_scale)),
        }
    }

    fn round(&self, value: f32, rounding: &Rounding, [plane, row, k]: [usize; 3], is_columnwise: bool) -> u8 {
        let magnitude = match *rounding {
            Rounding::Fp8(scale) => return self.format().to_fp8(finite_or_nan(value) * scale),
            Rounding::Fp4(scale) => value.abs() * scale,
        };
        let code = match self.recipe {
            Recipe::Nvfp4(it) if it.stochastic_rounding && self.role == Role::Gradient => {
                let counter = [
                    (k as u32 & !64) / 16 + (u32::from(is_columnwise) << 31),
                    row as u32 & !8,
                    plane as u32,
                    self.number,
                ];
                let words = philox::<7>(counter, [it.seed as u32, (it.seed >> 32) as u32]);
                let terms = [1, 4, 8, 64].into_iter().zip(words).filter(|(bit, _)| k & bit != 0);
                let word = terms.fold(words[row / 8 % 2] >> 7, |sum, (_, term)| sum ^ term);
                let (random, (below, way)) = ((word >> (k / 2 % 2 * 16)) % 512, E2M1.locate(magnitude));
                below + u8::from((way * 512.0).round_ties_even() as u32 + random >= 512)
            }
            _ => E2M1.nearest(magnitude),
        };
        code | u8::from(value.is_sign_negative() && !value.is_nan()) << 3
    }
}
