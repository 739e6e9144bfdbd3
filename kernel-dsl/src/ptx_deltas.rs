//! Delta-encodes PTX register numbers before compression. The builder encodes, and the runtime decodes.
//!
//! LLVM gives each value a new register, so unrolled code repeats everything but the register numbers. With each number
//! replaced by its difference from the same operand of the last such instruction, the code repeats exactly, and
//! deflates to about half the size.

/// Replaces the `%` of a register whose number is delta-encoded. This byte never occurs in UTF-8.
const MARK: u8 = 0xFF;
/// A longer number is left as it is, so that no sum overflows.
const MAX_DIGITS: usize = 9;

/// The entries of [`Latest`]. Operands that share an entry only compress less.
const ENTRIES: usize = 4093;

/// The latest register number in each operand of each instruction.
struct Latest {
    numbers: [i64; ENTRIES],
    /// A hash of the present line's text before its first register, and the count of its registers so far.
    instruction: usize,
    operands: usize,
}

fn hash(start: usize, bytes: &[u8]) -> usize {
    bytes.iter().fold(start, |hash, &byte| hash.wrapping_mul(31).wrapping_add(byte.into()) & 0xFFFF_FFFF)
}

impl Latest {
    const NONE: Self = Self { numbers: [0; ENTRIES], instruction: 0, operands: 0 };

    /// Reads the text that follows a register.
    fn pass(&mut self, text: &[u8]) {
        if let Some(end) = text.iter().rposition(|&byte| byte == b'\n') {
            (self.instruction, self.operands) = (hash(0, split_while(&text[end..], |&byte| byte != b'%').0), 0);
        }
    }

    fn of_next(&mut self, kind: &[u8]) -> &mut i64 {
        self.operands += 1;
        &mut self.numbers[hash(self.instruction.wrapping_add(self.operands << 16), kind) % ENTRIES]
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
    let (mut latest, mut pieces) = (Latest::NONE, ptx.split('%').map(str::as_bytes));
    let start = pieces.next().unwrap_or_default();
    latest.pass(start);
    write(start);
    for piece in pieces {
        let (kind, rest) = split_while(piece, u8::is_ascii_lowercase);
        let (digits, rest) = split_while(rest, u8::is_ascii_digit);
        if digits.len() > MAX_DIGITS || matches!(digits, [] | [b'0', _, ..]) {
            write(b"%");
            write(piece);
            latest.pass(piece);
            continue;
        }
        let number = value(digits);
        write(&[MARK]);
        write(kind);
        write_number(number - core::mem::replace(latest.of_next(kind), number), &mut write);
        write(rest);
        latest.pass(rest);
    }
}

/// The inverse of [`encode`]: passes the original text to `write` piece by piece.
pub fn decode(bytes: &[u8], mut write: impl FnMut(&[u8])) {
    let (mut latest, mut pieces) = (Latest::NONE, bytes.split(|&byte| byte == MARK));
    let start = pieces.next().unwrap_or_default();
    latest.pass(start);
    write(start);
    for piece in pieces {
        let (kind, rest) = split_while(piece, u8::is_ascii_lowercase);
        let (sign, rest) = rest.strip_prefix(b"-").map_or((1, rest), |rest| (-1, rest));
        let (digits, rest) = split_while(rest, u8::is_ascii_digit);
        let number = latest.of_next(kind);
        *number += sign * value(digits);
        write(b"%");
        write(kind);
        write_number(*number, &mut write);
        write(rest);
        latest.pass(rest);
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
        let bytes = encoded("mov %r9, %rd4;\nadd %r11, %r3, %rd5;\nadd %r13, %r3, %rd6;\nadd %r15, %r3, %rd7;");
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
            "mov %r1, %tid.x;\nmov %tid.y, %r4;\n%laneid\n@%p3 bra %r9;\nmov %r7, %r2;",
        ];
        for text in texts {
            let mut decoded: Vec<u8> = Vec::new();
            decode(&encoded(text), |piece| decoded.extend(piece));
            assert_eq!(decoded, text.as_bytes());
        }
    }
}
