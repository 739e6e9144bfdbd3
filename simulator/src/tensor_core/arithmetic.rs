//! The definition of one output element of a tensor-core instruction. `fast_path` computes the same bits faster.
//!
//! The products are exact and are not renormalised. They and the accumulator are aligned to the largest exponent among
//! them and truncated to a fixed number of fraction bits. The exact sum of those terms is rounded once.
//! Before Hopper an instruction does this twice, for each half of K in turn.

use crate::numeric::narrow::{CANONICAL_NAN, Cvt, Format, power_of_two};

/// A design of tensor core. Ada has Ampere's, and adds fp8.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Generation {
    Ampere,
    Hopper,
    Blackwell,
}

/// The type of C and D.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Accumulator {
    F32,
    /// Two to a register.
    F16,
}

impl Accumulator {
    /// The registers that hold eight columns.
    pub(super) fn registers_per_group(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 => 2,
        }
    }

    pub(super) fn min_exponent(self) -> i32 {
        match self {
            Self::F32 => -126,
            Self::F16 => Format::F16.min_exponent(),
        }
    }

    /// Terms are never aligned to a smaller exponent than this.
    pub(super) fn alignment_floor(self, generation: Generation) -> i32 {
        self.min_exponent() - if generation == Generation::Ampere { 6 } else { 7 }
    }

    /// Rounds to nearest even, and makes NaN canonical.
    #[inline(always)]
    pub(super) fn nearest(self, value: f64) -> f32 {
        match self {
            Self::F32 if value.is_nan() => f32::from_bits(CANONICAL_NAN),
            Self::F32 => value as f32,
            Self::F16 => Format::F16.widen(Format::F16.narrow_f64(value, Cvt::default())),
        }
    }
}

/// The types of one multiply-add. Values of all of them are carried as the f32 that equals them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Datapath {
    pub a: Format,
    pub b: Format,
    pub accumulator: Accumulator,
}

impl Datapath {
    /// Whether a tensor core takes these types together.
    pub fn check(self) -> Result<(), String> {
        let Self { a, b, accumulator } = self;
        if a != b && (a.bytes(), b.bytes()) != (1, 1) {
            Err(format!("{a:?} cannot be multiplied by {b:?}; only types of up to 8 bits mix"))
        } else if accumulator == Accumulator::F16 && matches!(a, Format::Bf16 | Format::Tf32) {
            Err(format!("{a:?} products need an f32 accumulator"))
        } else {
            Ok(())
        }
    }

    /// The fraction bits that a term keeps when it is aligned.
    pub fn aligned_bits(self, generation: Generation) -> i32 {
        match (generation, self.a.bytes()) {
            (Generation::Ampere | Generation::Hopper, 1) => 13,
            (Generation::Ampere, _) => 24,
            _ => 25,
        }
    }

    /// The fraction bits that an f32 result keeps.
    pub fn result_bits(self, generation: Generation) -> i32 {
        self.aligned_bits(generation).min(23)
    }

    /// The products that are aligned and added together.
    pub fn block_len(self, generation: Generation) -> usize {
        (if generation == Generation::Ampere { 16 } else { 32 }) / self.a.bytes()
    }

    /// `c` plus the dot product of `a` and `b`.
    pub fn dot(self, generation: Generation, a: &[f32], b: &[f32], c: f32) -> f32 {
        let len = self.block_len(generation);
        a.chunks(len).zip(b.chunks(len)).fold(c, |c, (a, b)| self.block(generation, [a, b], 0, c))
    }

    /// `c` plus one block's dot product times 2^`scale`.
    pub fn block(self, generation: Generation, [a, b]: [&[f32]; 2], scale: i32, c: f32) -> f32 {
        let products = a.iter().zip(b).map(|(&a, &b)| {
            let exponent = exponent(a, self.a.min_exponent()) + exponent(b, self.b.min_exponent());
            (f64::from(a) * f64::from(b) * power_of_two(scale), exponent + scale)
        });
        self.accumulator.add(generation, self.aligned_bits(generation), products, c)
    }
}

impl Accumulator {
    /// `c` plus `products`, each of which is a value and the exponent by which it is aligned.
    #[inline]
    pub(super) fn add(
        self,
        generation: Generation,
        aligned_bits: i32,
        products: impl Iterator<Item = (f64, i32)> + Clone,
        c: f32,
    ) -> f32 {
        let terms = products.chain([(f64::from(c), exponent(c, self.min_exponent()))]);
        // Finite terms cannot overflow an f64, so this sum is NaN or infinite just when the result must be.
        let special: f64 = terms.clone().map(|(value, _)| value).sum();
        if !special.is_finite() {
            return self.nearest(special);
        }
        let exponents = terms.clone().map(|(_, exponent)| exponent);
        let quantum = exponents.fold(self.alignment_floor(generation), i32::max) - aligned_bits;
        let sum: i64 = terms.map(|(value, _)| (value * power_of_two(-quantum)) as i64).sum();
        let sum = sum as f64 * power_of_two(quantum);
        if self == Self::F16 {
            return f16_result(sum);
        }
        let binade = ((sum.abs().to_bits() >> 52) as i32 - 1023).max(-126);
        let step = binade - aligned_bits.min(23);
        // The cast is exact, or overflows to infinity as the hardware does in spite of truncating.
        let result = ((sum * power_of_two(-step)) as i64 as f64 * power_of_two(step)) as f32;
        // Only on Blackwell does a negative sum that vanishes give +0.
        if generation == Generation::Blackwell { result } else { result.copysign(sum as f32) }
    }
}

/// Rounds a sum to nearest even. One that rounds to zero gives +0, whatever its sign.
#[inline(always)]
pub(super) fn f16_result(sum: f64) -> f32 {
    Accumulator::F16.nearest(sum) + 0.0
}

/// Subnormals keep the lowest exponent of their format. A zero's is so low that it takes no part in alignment.
pub(super) fn exponent(value: f32, min_exponent: i32) -> i32 {
    if value == 0.0 {
        return i16::MIN.into();
    }
    ((value.abs().to_bits() >> 23) as i32 - 127).max(min_exponent)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dot(format: Format, accumulator: Accumulator, c: f32, products: &[(f32, f32)]) -> f32 {
        let (a, b): (Vec<_>, Vec<_>) = products.iter().copied().unzip();
        Datapath { a: format, b: format, accumulator }.dot(Generation::Hopper, &a, &b, c)
    }

    fn bf16(c: f32, products: &[(f32, f32)]) -> u32 {
        dot(Format::Bf16, Accumulator::F32, c, products).to_bits()
    }

    fn two(exponent: i32) -> f32 {
        power_of_two(exponent) as f32
    }

    #[test]
    fn terms_keep_25_fraction_bits_and_the_sum_is_truncated() {
        assert_eq!(bf16(1.0, &[(two(-25), 1.0); 4]), 0x3F80_0001);
        assert_eq!(bf16(1.0, &[(two(-25), 1.0); 3]), 0x3F80_0000);
        assert_eq!(bf16(1.0, &[(two(-26), 1.0); 16]), 0x3F80_0000);
        assert_eq!(bf16(1.0, &[(two(-25), -1.0)]), 0x3F7F_FFFF);
        assert_eq!(bf16(1.0, &[(two(-26), -1.0)]), 0x3F80_0000);
    }

    #[test]
    fn ampere_keeps_24_bits_and_truncates_after_each_half() {
        let path = Datapath { a: Format::Bf16, b: Format::Bf16, accumulator: Accumulator::F32 };
        let ampere = |a: &[f32]| path.dot(Generation::Ampere, a, &[1.0; 16], 1.0).to_bits();
        assert_eq!([ampere(&[two(-24); 2]), ampere(&[two(-25); 4])], [0x3F80_0001, 0x3F80_0000]);
        let mut apart = [0.0; 16];
        (apart[0], apart[8]) = (two(-24), two(-24));
        assert_eq!(ampere(&apart), 0x3F80_0000);
    }

    #[test]
    fn blackwell_gives_the_results_that_were_measured_on_it() {
        let dot = |format, a, b, c| {
            Datapath { a: format, b: format, accumulator: Accumulator::F32 }.dot(Generation::Blackwell, &[a], &[b], c)
        };
        assert_eq!(dot(Format::E2m1, 0.5, 0.5, two(-26) - 0.25).to_bits(), 0x3300_0000);
        assert_eq!(dot(Format::Bf16, -two(-100), two(-52), 0.0).to_bits(), 0);
        assert_eq!(bf16(0.0, &[(-two(-100), two(-52))]), 1 << 31);
    }

    #[test]
    fn products_are_not_renormalised() {
        let mut products = vec![(two(-25), 1.0); 8];
        products.push((1.5, 1.5));
        assert_eq!(bf16(0.0, &products), 0x4010_0001);
    }

    #[test]
    fn fp8_keeps_13_fraction_bits_even_of_the_accumulator() {
        let e4m3 = |c, products: &[_]| dot(Format::E4m3, Accumulator::F32, c, products).to_bits();
        assert_eq!(e4m3(1.0, &[(two(-6), two(-7))]), 0x3F80_0400);
        assert_eq!(e4m3(16384.0, &[(1.0, 1.0); 32]), 0x4680_0000);
        assert_eq!(e4m3(1.0 + two(-20), &[(0.0, 0.0)]), 0x3F80_0000);
    }

    #[test]
    fn f16_results_round_to_nearest_even() {
        let f16 = |c, a| dot(Format::F16, Accumulator::F16, c, &[(a, 1.0)]);
        assert_eq!([f16(2048.0, 1.0), f16(2048.0, 3.0), f16(65504.0, 16.0)], [2048.0, 2052.0, f32::INFINITY]);
    }

    #[test]
    fn an_f16_result_that_rounds_to_zero_is_positive() {
        let f16 = |c, a| dot(Format::F16, Accumulator::F16, c, &[(a, two(-14))]).to_bits();
        assert_eq!([f16(0.0, -two(-14)), f16(-two(-24), 0.75 * two(-10))], [0, 0]);
        assert_eq!(f16(0.0, -0.75 * two(-10)), (-two(-24)).to_bits());
    }

    #[test]
    fn invalid_operations_give_the_canonical_nan() {
        let infinity = f32::INFINITY;
        assert_eq!(bf16(0.0, &[(-f32::NAN, 0.0)]), CANONICAL_NAN);
        assert_eq!(bf16(0.0, &[(infinity, 0.0)]), CANONICAL_NAN);
        assert_eq!(bf16(infinity, &[(infinity, -1.0)]), CANONICAL_NAN);
        assert_eq!(bf16(1.0, &[(infinity, -1.0), (two(127), two(127))]), (-infinity).to_bits());
    }

    #[test]
    fn only_the_sum_overflows() {
        assert_eq!(bf16(0.0, &[(two(100), two(100)), (two(100), -two(100))]), 0);
        assert_eq!(bf16(two(127), &[(two(127), 1.0)]), f32::INFINITY.to_bits());
    }

    #[test]
    fn subnormal_results_are_truncated_and_kept() {
        assert_eq!(bf16(0.0, &[(1.75 * two(-100), two(-48))]), 3);
    }

    #[test]
    fn a_zero_product_does_not_move_the_alignment() {
        assert_eq!(bf16(two(-100), &[(0.0, two(127))]), two(-100).to_bits());
    }
}
