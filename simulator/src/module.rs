//! A parsed PTX module.

use std::fmt;
use std::sync::Arc;

use crate::program::{Bounds, Op, Program};

/// PTX text that is malformed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("PTX line {line}: {message}")]
#[non_exhaustive]
pub struct ParseError {
    /// The line of the PTX text, from 1.
    pub line: u32,
    /// What is wrong there.
    pub message: String,
}

/// A kernel that can be launched.
#[derive(Clone, Debug)]
pub struct Entry {
    pub(crate) name: String,
    pub(crate) param_sizes: Vec<usize>,
    pub(crate) param_offsets: Vec<usize>,
    pub(crate) function: usize,
    pub(crate) bounds: Bounds,
    /// The end of the static shared variables.
    pub(crate) shared_end: u32,
}

impl Entry {
    /// The name to launch it by.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The size in bytes of each parameter.
    pub fn param_sizes(&self) -> &[usize] {
        &self.param_sizes
    }
}

/// PTX, decoded and ready to run. Clones share the decoded form.
#[derive(Clone)]
pub struct Module(pub(crate) Arc<Program>);

impl Module {
    /// Reads PTX text.
    ///
    /// An instruction that the simulator does not know is no error here. A launch that reaches it stops with
    /// [`FindingKind::Unsupported`](crate::FindingKind::Unsupported).
    pub fn parse(ptx: &str) -> Result<Self, ParseError> {
        crate::ptx::read(ptx).map(|program| Self(Arc::new(Program { text: ptx.to_owned(), ..program })))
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
