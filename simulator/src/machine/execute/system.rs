//! The functions that the driver provides: `vprintf` and `__assertfail`.

use super::printf::{self, Arguments};
use crate::finding::{Finding, FindingKind, Outcome, SourceLocation, fault};
use crate::machine::turn::Turn;
use crate::memory::space::Space;
use crate::memory::word;

const MAX_STRING_BYTES: u64 = 1 << 16;
/// Later output is dropped, as it is when the driver's buffer is full.
const MAX_PRINTED_BYTES: usize = 16 << 20;

/// One thread's view of memory, and its place in a buffer of variadic arguments.
struct Caller<'c, 't, 'a> {
    turn: &'c mut Turn<'t, 'a>,
    lane: usize,
    next: u64,
    taken: u32,
}

impl Caller<'_, '_, '_> {
    fn load(&mut self, address: u64, len: usize) -> Outcome<u64> {
        let ptr = self.turn.resolve(Space::Generic, address)?;
        self.turn.load_vec(ptr, self.lane, len).map(|bytes| word(&bytes))
    }
}

impl Arguments for Caller<'_, '_, '_> {
    fn next(&mut self, bytes: usize) -> Outcome<u64> {
        let address = self.next.checked_next_multiple_of(bytes as u64).unwrap_or(0);
        (self.next, self.taken) = (address.wrapping_add(bytes as u64), self.taken + 1);
        self.load(address, bytes)
    }

    fn string(&mut self, address: u64, max_bytes: Option<usize>) -> Outcome<String> {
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

impl Turn<'_, '_> {
    /// Runs a function that the module declares and does not define, and returns its result.
    pub fn system_call(&mut self, lane: usize, name: &str, arguments: &[Vec<u8>]) -> Outcome<u32> {
        let arguments: Vec<_> = arguments.iter().map(|bytes| word(bytes)).collect();
        let mut caller = Caller { turn: self, lane, next: 0, taken: 0 };
        match (name, &arguments[..]) {
            ("vprintf", &[format, buffer]) => {
                caller.next = buffer;
                let format = caller.string(format, None)?;
                let (text, taken) = (printf::format(&format, &mut caller)?, caller.taken);
                if self.grid.summary.printed.len() < MAX_PRINTED_BYTES {
                    self.grid.summary.printed += &text;
                }
                self.grid.schedule.spend((format.len() + text.len()) as u64).map(|()| taken)
            }
            ("__assertfail", &[message, file, line, ..]) => {
                let mut finding = Finding::new(FindingKind::Panic, caller.string(message, None)?);
                finding.location =
                    Some(SourceLocation { file: caller.string(file, None)?, line: line as u32, column: 0 });
                Err(finding)
            }
            _ => fault!(Unsupported, "a call of `{name}`, which the module does not define"),
        }
    }
}
