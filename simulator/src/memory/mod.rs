//! Address spaces and the bytes behind them.

pub(crate) mod device;
pub(crate) mod global;
pub(crate) mod mbarrier;
pub(crate) mod shared;
pub(crate) mod space;
pub(crate) mod tensor;

/// What memory holds before it is written: NaN in every float type.
pub(crate) const POISON: u8 = 0xFF;

/// The little-endian number in up to eight bytes.
#[inline]
pub(crate) fn word(bytes: &[u8]) -> u64 {
    match *bytes {
        [a, b] => u16::from_le_bytes([a, b]).into(),
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        [a, b, c, d, e, f, g, h] => u64::from_le_bytes([a, b, c, d, e, f, g, h]),
        _ => bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}

/// Writes the low end of `word` to up to eight bytes.
#[inline]
pub(crate) fn set_word(bytes: &mut [u8], word: u64) {
    match bytes.len() {
        2 => bytes.copy_from_slice(&(word as u16).to_le_bytes()),
        4 => bytes.copy_from_slice(&(word as u32).to_le_bytes()),
        _ => bytes.iter_mut().zip(word.to_le_bytes()).for_each(|(to, byte)| *to = byte),
    }
}
