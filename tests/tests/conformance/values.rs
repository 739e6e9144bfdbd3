//! Operands: edge cases, and seeded random bits.

pub struct Random(pub u64);

impl Random {
    /// SplitMix64.
    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        mixed ^ mixed >> 31
    }

    pub fn below(&mut self, count: u64) -> u64 {
        self.next() % count
    }

    pub fn pick(&mut self, values: &[u64]) -> u64 {
        values[self.below(values.len() as u64) as usize]
    }
}

/// The fields of a float type.
#[derive(Clone, Copy)]
pub struct Float {
    exponent_bits: u32,
    fraction_bits: u32,
}

impl Float {
    pub fn named(name: &str) -> Option<Self> {
        let (exponent_bits, fraction_bits) = match name {
            "e4m3" => (4, 3),
            "e5m2" => (5, 2),
            "f16" => (5, 10),
            "bf16" => (8, 7),
            "f32" | "tf32" => (8, 23),
            "f64" => (11, 52),
            _ => return None,
        };
        Some(Self { exponent_bits, fraction_bits })
    }

    pub fn sign(self) -> u64 {
        1 << (self.exponent_bits + self.fraction_bits)
    }

    /// The exponent field of 1.
    pub fn bias(self) -> u64 {
        (1 << (self.exponent_bits - 1)) - 1
    }

    pub fn one(self) -> u64 {
        self.bias() << self.fraction_bits
    }

    /// Any sign and fraction, with an exponent field from `lowest` to `highest`.
    pub fn within(self, lowest: u64, highest: u64, random: &mut Random) -> u64 {
        let exponent = lowest + random.below(highest - lowest + 1);
        random.next() & (self.sign() | ((1 << self.fraction_bits) - 1)) | exponent << self.fraction_bits
    }

    /// A finite value within so many binades of 1.
    pub fn near_one(self, binades: u64, random: &mut Random) -> u64 {
        let binades = binades.min(self.bias());
        self.within(self.bias() - binades, self.bias() + binades, random)
    }

    /// A value whose fraction ends early, so that it lies on or halfway between the values of a narrower type.
    pub fn short(self, random: &mut Random) -> u64 {
        self.near_one(34, random) & u64::MAX << random.below(self.fraction_bits.into())
    }

    pub fn edges(self) -> Vec<u64> {
        let (unit, one) = (1 << self.fraction_bits, self.one());
        let infinity = self.sign() - unit;
        let mut edges = vec![0, 1, unit / 2, unit - 1, unit, unit + 1];
        edges.extend([one - unit, one - 1, one, one + 1, one + unit / 2, one + unit + unit / 4]);
        edges.extend([infinity - unit, infinity - 1, infinity, infinity + 1, infinity + unit / 2]);
        edges.extend([self.sign() - 1, (self.sign() - 9).max(infinity)]);
        // Where narrower floats and integers overflow.
        edges.extend([8, 16, 31, 63].map(|binades| (self.bias() + binades).min(2 * self.bias()) * unit));
        edges.iter().flat_map(|edge| [*edge, edge | self.sign()]).collect()
    }
}

/// The size of a PTX type; a predicate takes a word.
pub fn bits(name: &str) -> u32 {
    match name {
        _ if name.ends_with("x2") => 2 * bits(&name[..name.len() - 2]),
        "e4m3" | "e5m2" => 8,
        "pred" | "count" | "byte" => 32,
        _ => name.trim_start_matches(char::is_alphabetic).parse().unwrap(),
    }
}

pub fn integer_edges(bits: u32) -> Vec<u64> {
    let powers = [0, 1, 3, 5, 6, 7, 8, 15, 16, 23, 24, 31, 32, 53, 63].into_iter().filter(|&power| power < bits);
    let mut edges: Vec<u64> = powers.flat_map(|power| [(1 << power) - 1, 1 << power, u64::MAX << power]).collect();
    edges.extend([0x0100_0001, 0x0100_0003, 0x8080_8080_8080_8080]);
    edges
}
