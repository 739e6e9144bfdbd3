//! The functions that the driver provides: `vprintf` and `__assertfail`.

use super::printf::{self, Caller};
use crate::finding::{Finding, FindingKind, Outcome, SourceLocation, fault};
use crate::machine::turn::Turn;
use crate::memory::word;

/// Later output is dropped, as it is when the driver's buffer is full.
const MAX_PRINTED_BYTES: usize = 16 << 20;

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
