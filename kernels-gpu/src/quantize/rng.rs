//! The RNG for stochastic rounding.
//!
//! Philox's multiplications are slow, so one draw serves a thread's 64 values: each value gets a different XOR of the
//! draw's bit fields. Such XORs are uniform, and the top 7 bits of any two are independent, which is all that the mean
//! and the variance of a sum of rounding errors depend on.

use super::segment::array;

/// The fewest rounds with which Philox passes the BigCrush tests.
const ROUNDS: usize = 7;
/// Masks a word to two 9-bit numbers, one in each half.
const PAIR: u32 = 0x01FF_01FF;

/// The key of each of Philox's rounds.
pub type Keys = [[u32; 2]; ROUNDS];

pub fn round_keys(seed: u64) -> Keys {
    let key = |first: u32, step: u32, round: usize| first.wrapping_add(step.wrapping_mul(round as u32));
    array(|round| [key(seed as u32, 0x9E37_79B9, round), key((seed >> 32) as u32, 0xBB67_AE85, round)])
}

/// Random bits for two turns (a thread's two lines of a tile), each of 16 pairs of values.
#[derive(Clone, Copy, Default)]
pub(super) struct Rng {
    terms: [u32; 4],
    of_turn: u32,
    /// XORed into `of_turn` to advance to the next turn.
    change: u32,
}

impl Rng {
    /// Seeds the generator with one Philox4x32 draw.
    #[inline(always)]
    pub fn draw(mut counter: [u32; 4], keys: &Keys) -> Self {
        for key in keys {
            let (first, second) = (u64::from(counter[0]) * 0xD251_1F53, u64::from(counter[2]) * 0xCD9E_8D57);
            counter = [
                (second >> 32) as u32 ^ counter[1] ^ key[0],
                second as u32,
                (first >> 32) as u32 ^ counter[3] ^ key[1],
                first as u32,
            ];
        }
        let [of_turn, next] = array(|turn| counter[turn] >> 7 & PAIR);
        Self { terms: array(|word| counter[word] & PAIR), of_turn, change: of_turn ^ next }
    }

    /// Two 9-bit random numbers for pair `number` (below 16) of the current turn.
    #[inline(always)]
    pub fn pair(&self, number: usize) -> u32 {
        let term = |bit: usize| if number >> bit & 1 == 0 { 0 } else { self.terms[bit] };
        self.of_turn ^ term(3) ^ term(2) ^ term(1) ^ term(0)
    }

    #[inline(always)]
    pub fn end_turn(&mut self) {
        self.of_turn ^= self.change;
    }
}
