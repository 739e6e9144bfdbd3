//! A parsed PTX module.

use std::fmt;
use std::sync::Arc;

use crate::program::{Entry, Op, Program};
use crate::ptx::{self, ParseError};

/// PTX, decoded and ready to run. Clones share the decoded form.
#[derive(Clone)]
pub struct Module(pub(crate) Arc<Program>);

impl Module {
    /// Reads PTX text.
    ///
    /// An instruction that the simulator does not know is no error here. A launch that reaches it stops with
    /// [`FindingKind::Unsupported`](crate::FindingKind::Unsupported).
    pub fn parse(ptx: &str) -> Result<Self, ParseError> {
        ptx::read(ptx).map(|program| Self(Arc::new(Program { text: ptx.to_owned(), ..program })))
    }

    /// The module's kernels, in the order of the text.
    pub fn entries(&self) -> &[Entry] {
        &self.0.entries
    }

    /// The line of each instruction that the simulator cannot run, with its name and the reason.
    pub fn unsupported(&self) -> impl Iterator<Item = (u32, &str)> {
        self.0.instructions.iter().filter_map(|instruction| match &instruction.op {
            Op::Unsupported(reason) => Some((instruction.line, reason.as_str())),
            _ => None,
        })
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Module").field("entries", &self.entries()).finish_non_exhaustive()
    }
}
