//! C's format strings, for `vprintf`.

use crate::finding::Outcome;
use crate::machine::turn::Turn;
use crate::memory::space::Space;
use crate::memory::word;

const MAX_FIELD: usize = 4096;
const MAX_STRING_BYTES: u64 = 1 << 16;

/// The calling thread's memory, and a cursor over its buffer of variadic arguments.
pub(super) struct Caller<'c, 't, 'a> {
    pub turn: &'c mut Turn<'t, 'a>,
    pub lane: usize,
    pub next: u64,
    pub taken: u32,
}

impl Caller<'_, '_, '_> {
    fn load(&mut self, address: u64, len: usize) -> Outcome<u64> {
        let ptr = self.turn.resolve(Space::Generic, address)?;
        self.turn.load_vec(ptr, self.lane, len).map(|bytes| word(&bytes))
    }

    fn next(&mut self, bytes: usize) -> Outcome<u64> {
        let address = self.next.checked_next_multiple_of(bytes as u64).unwrap_or(0);
        (self.next, self.taken) = (address.wrapping_add(bytes as u64), self.taken + 1);
        self.load(address, bytes)
    }

    pub fn string(&mut self, address: u64, max_bytes: Option<usize>) -> Outcome<String> {
        if address == 0 {
            return Ok("(null)".to_owned());
        }
        let mut bytes = Vec::new();
        for offset in 0..max_bytes.map_or(MAX_STRING_BYTES, |max| max as u64) {
            match self.load(address.wrapping_add(offset), 1)? {
                0 => break,
                byte => bytes.push(byte as u8),
            }
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

/// The flags, width, precision and length of a conversion such as `%-8.3lld`.
struct Field<'a> {
    flags: &'a str,
    width: i32,
    precision: Option<usize>,
    length: &'a str,
}

fn take<'a>(rest: &mut &'a str, allowed: &str) -> &'a str {
    let (taken, after) = rest.split_at(rest.find(|c| !allowed.contains(c)).unwrap_or(rest.len()));
    *rest = after;
    taken
}

fn take_count(rest: &mut &str, arguments: &mut Caller) -> Outcome<i32> {
    let is_argument = !take(rest, "*").is_empty();
    let count = if is_argument { arguments.next(4)? as i32 } else { take(rest, "0123456789").parse().unwrap_or(0) };
    Ok(count.clamp(-(MAX_FIELD as i32), MAX_FIELD as i32))
}

pub(super) fn format(mut rest: &str, arguments: &mut Caller) -> Outcome<String> {
    let mut text = String::new();
    while let Some((literal, after)) = rest.split_once('%') {
        text += literal;
        rest = after;
        let (flags, width) = (take(&mut rest, "-+ #0"), take_count(&mut rest, arguments)?);
        let has_precision = !take(&mut rest, ".").is_empty();
        let precision = if has_precision { usize::try_from(take_count(&mut rest, arguments)?).ok() } else { None };
        let field = Field { flags, width, precision, length: take(&mut rest, "hlzjt") };
        let mut chars = rest.chars();
        text += &field.convert(chars.next().unwrap_or('%'), arguments)?;
        rest = chars.as_str();
    }
    Ok(text + rest)
}

fn scientific(value: f64, precision: usize) -> (String, i32) {
    let text = format!("{value:.precision$e}");
    let (digits, exponent) = text.split_once('e').unwrap_or((&text, "0"));
    (digits.to_owned(), exponent.parse().unwrap_or(0))
}

impl Field<'_> {
    fn convert(&self, conversion: char, arguments: &mut Caller) -> Outcome<String> {
        let text = match conversion.to_ascii_lowercase() {
            '%' => return Ok("%".to_owned()),
            'c' => self.pad("", &char::from(arguments.next(4)? as u8).to_string(), false),
            's' => {
                let address = arguments.next(8)?;
                self.pad("", &arguments.string(address, self.precision)?, false)
            }
            'p' => self.pad("0x", &format!("{:x}", arguments.next(8)?), false),
            kind @ ('d' | 'i' | 'u' | 'x' | 'o') => self.integer(kind, arguments)?,
            kind @ ('f' | 'e' | 'g') => self.float(kind, f64::from_bits(arguments.next(8)?)),
            _ => return Ok(format!("%{conversion}")),
        };
        Ok(if conversion.is_ascii_uppercase() { text.to_ascii_uppercase() } else { text })
    }

    fn sign(&self, is_negative: bool) -> &'static str {
        if is_negative { "-" } else { ["+", " "].into_iter().find(|flag| self.flags.contains(flag)).unwrap_or("") }
    }

    fn integer(&self, kind: char, arguments: &mut Caller) -> Outcome<String> {
        let bytes = match self.length {
            "hh" => 1,
            "h" => 2,
            "" => 4,
            _ => 8,
        };
        let unused_bits = 64 - 8 * bytes;
        let top = arguments.next(bytes.max(4))? << unused_bits;
        let (signed, unsigned) = (top as i64 >> unused_bits, top >> unused_bits);
        let marked = |prefix| if self.flags.contains('#') && unsigned != 0 { prefix } else { "" };
        let (prefix, digits) = match kind {
            'u' => ("", unsigned.to_string()),
            'x' => (marked("0x"), format!("{unsigned:x}")),
            'o' => (marked("0"), format!("{unsigned:o}")),
            _ => (self.sign(signed < 0), signed.unsigned_abs().to_string()),
        };
        Ok(self.pad(prefix, &format!("{digits:0>0$}", self.precision.unwrap_or(0)), self.precision.is_none()))
    }

    fn float(&self, kind: char, value: f64) -> String {
        let (sign, magnitude, precision) =
            (self.sign(value.is_sign_negative()), value.abs(), self.precision.unwrap_or(6));
        let trim = |digits: String| match kind == 'g' && digits.contains('.') && !self.flags.contains('#') {
            true => digits.trim_end_matches('0').trim_end_matches('.').to_owned(),
            false => digits,
        };
        let fraction_digits = if kind == 'g' { precision.max(1) - 1 } else { precision };
        let (digits, exponent) = scientific(magnitude, fraction_digits);
        let body = match kind {
            _ if !value.is_finite() => magnitude.to_string().to_ascii_lowercase(),
            'f' => format!("{magnitude:.precision$}"),
            'g' if (-4..=fraction_digits as i32).contains(&exponent) => {
                trim(format!("{magnitude:.0$}", (fraction_digits as i32 - exponent) as usize))
            }
            _ => format!("{}e{exponent:+03}", trim(digits)),
        };
        self.pad(sign, &body, value.is_finite())
    }

    fn pad(&self, prefix: &str, body: &str, may_zero: bool) -> String {
        let gap = (self.width.unsigned_abs() as usize).saturating_sub(prefix.len() + body.len());
        if self.flags.contains('-') || self.width < 0 {
            [prefix, body, &" ".repeat(gap)].concat()
        } else if may_zero && self.flags.contains('0') {
            [prefix, &"0".repeat(gap), body].concat()
        } else {
            [&" ".repeat(gap), prefix, body].concat()
        }
    }
}
