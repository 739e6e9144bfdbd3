//! A parsed PTX module.

/// PTX text that is malformed, or that uses an instruction which the simulator does not know.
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
    name: String,
    param_sizes: Vec<usize>,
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
#[derive(Clone, Debug)]
pub struct Module(Vec<Entry>);

impl Module {
    /// Reads PTX text.
    pub fn parse(_ptx: &str) -> Result<Self, ParseError> {
        Err(ParseError { line: 1, message: "the PTX reader is not written yet".to_owned() })
    }

    /// The module's kernels, in the order of the text.
    pub fn entries(&self) -> &[Entry] {
        &self.0
    }
}
