//! Division by a number that the host knows, as a multiplication.

/// A divisor with its reciprocal. Dividends are below 2^31.
#[derive(Clone, Copy, Debug, crate::Parameter)]
#[repr(C)]
pub struct Divisor {
    /// The divisor itself.
    pub value: u32,
    factor: u32,
    shift: u32,
}

impl Divisor {
    /// Precomputes the reciprocal of `value`. A `value` of 0 is treated as 1.
    pub fn new(value: u32) -> Self {
        let value = value.max(1);
        let shift = value.next_power_of_two().ilog2();
        Self {
            value,
            factor: (((1u64 << 32) * ((1 << shift) - u64::from(value))) / u64::from(value) + 1) as u32,
            shift,
        }
    }

    /// The quotient and the remainder.
    #[inline(always)]
    pub fn divide(self, number: u32) -> (u32, u32) {
        let quotient = (((u64::from(number) * u64::from(self.factor)) >> 32) as u32 + number) >> self.shift;
        (quotient, number - quotient * self.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_divisor_is_exact_below_two_to_the_31() {
        for value in (1..300).chain([65_535, 65_537, 1_000_003, (1 << 30) - 1]) {
            let near_the_top = (1 << 31) / value * value;
            for number in [0, 1, value - 1, value, 7 * (value / 8), near_the_top - 1, (1 << 31) - 1] {
                assert_eq!(Divisor::new(value).divide(number), (number / value, number % value), "{number} / {value}");
            }
        }
    }
}
