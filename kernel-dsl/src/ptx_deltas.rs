//! Delta-encodes PTX register numbers before compression. The builder encodes, and the runtime decodes.
//!
//! LLVM gives each value a new register, so unrolled code repeats everything but the register numbers. With each number
//! replaced by its difference from the previous one of its kind, the code repeats exactly, and deflates 25% smaller.

/// Replaces the `%` of a register whose number is delta-encoded. This byte never occurs in UTF-8.
const MARK: u8 = 0xFF;
/// A longer number is left as it is, so that no sum overflows.
const MAX_DIGITS: usize = 9;

/// The latest number of each kind of register. Kinds that share an entry only compress less.
struct Latest([i64; 64]);

impl Latest {
    fn of(&mut self, kind: &[u8]) -> &mut i64 {
        let hash = kind.iter().fold(0, |hash: usize, &letter| hash.wrapping_mul(3).wrapping_add(letter.into()));
        &mut self.0[hash % 64]
    }
}

fn split_while(bytes: &[u8], test: impl Fn(&u8) -> bool) -> (&[u8], &[u8]) {
    bytes.split_at(bytes.iter().take_while(|byte| test(byte)).count())
}

fn value(digits: &[u8]) -> i64 {
    digits.iter().fold(0, |value, digit| 10 * value + i64::from(digit - b'0'))
}

fn write_number(number: i64, write: &mut impl FnMut(&[u8])) {
    if number < 0 {
        write(b"-");
    }
    let magnitude = number.unsigned_abs();
    for place in (0..=magnitude.checked_ilog10().unwrap_or(0)).rev() {
        write(&[b'0' + (magnitude / 10u64.pow(place) % 10) as u8]);
    }
}

/// Delta-encodes the register numbers of `ptx`, and passes the result to `write` piece by piece.
pub fn encode(ptx: &str, mut write: impl FnMut(&[u8])) {
    let (mut latest, mut pieces) = (Latest([0; 64]), ptx.split('%').map(str::as_bytes));
    write(pieces.next().unwrap_or_default());
    for piece in pieces {
        let (kind, rest) = split_while(piece, u8::is_ascii_lowercase);
        let (digits, rest) = split_while(rest, u8::is_ascii_digit);
        if digits.len() > MAX_DIGITS || matches!(digits, [] | [b'0', _, ..]) {
            write(b"%");
            write(piece);
            continue;
        }
        let number = value(digits);
        write(&[MARK]);
        write(kind);
        write_number(number - core::mem::replace(latest.of(kind), number), &mut write);
        write(rest);
    }
}

/// The inverse of [`encode`]: passes the original text to `write` piece by piece.
pub fn decode(bytes: &[u8], mut write: impl FnMut(&[u8])) {
    let (mut latest, mut pieces) = (Latest([0; 64]), bytes.split(|&byte| byte == MARK));
    write(pieces.next().unwrap_or_default());
    for piece in pieces {
        let (kind, rest) = split_while(piece, u8::is_ascii_lowercase);
        let (sign, rest) = rest.strip_prefix(b"-").map_or((1, rest), |rest| (-1, rest));
        let (digits, rest) = split_while(rest, u8::is_ascii_digit);
        let number = latest.of(kind);
        *number += sign * value(digits);
        write(b"%");
        write(kind);
        write_number(*number, &mut write);
        write(rest);
    }
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    use super::*;

    fn encoded(text: &str) -> Vec<u8> {
        let mut bytes = Vec::new();
        encode(text, |piece| bytes.extend(piece));
        bytes
    }

    #[test]
    fn code_that_differs_only_in_its_registers_repeats() {
        let bytes = encoded("mov %r9, %rd4;\nadd %r11, %r10, %rd5;\nadd %r13, %r12, %rd6;\nadd %r15, %r14, %rd7;");
        let lines: Vec<_> = bytes.split(|&byte| byte == b'\n').collect();
        assert_eq!(lines[2], lines[3]);
    }

    #[test]
    fn any_text_comes_back_unchanged() {
        let texts = [
            "",
            "%",
            "%r5 %r0 %r999999999 %r1-2 [%rd7+-8] %p3%p2",
            ".reg .b32 %r<20>; %tid.x %clock64 [%r-5] %r007 %r00 %r12345678901234567890",
            "\"100%, größer %5d %%\"",
        ];
        for text in texts {
            let mut decoded: Vec<u8> = Vec::new();
            decode(&encoded(text), |piece| decoded.extend(piece));
            assert_eq!(decoded, text.as_bytes());
        }
    }
}
