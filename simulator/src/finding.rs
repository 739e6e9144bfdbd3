//! What stops a launch, and where.

use std::fmt;

/// The class of a [`Finding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FindingKind {
    /// An access outside every allocation, shared window, stack frame or parameter.
    OutOfBounds,
    /// An address that is not a multiple of what the instruction needs.
    Misaligned,
    /// A write to shared memory that a `wgmma` may still be reading.
    Race,
    /// No thread can ever run again.
    Deadlock,
    /// The launch ran more steps than [`Config::step_limit`](crate::Config::step_limit) allows.
    StepLimit,
    /// The kernel executed `trap`.
    Trap,
    /// The kernel called `__assertfail`: a panic or a failed assertion.
    Panic,
    /// The driver would refuse this launch.
    IllegalLaunch,
    /// An instruction was given operands for which the hardware faults or its behaviour is undefined.
    IllegalInstruction,
    /// The kernel needs something that the simulator does not model.
    Unsupported,
}

impl fmt::Display for FindingKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OutOfBounds => "out of bounds",
            Self::Misaligned => "misaligned address",
            Self::Race => "race",
            Self::Deadlock => "deadlock",
            Self::StepLimit => "step limit",
            Self::Trap => "trap",
            Self::Panic => "panic",
            Self::IllegalLaunch => "illegal launch",
            Self::IllegalInstruction => "illegal instruction",
            Self::Unsupported => "unsupported",
        })
    }
}

/// A place in the source from which the PTX was compiled.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceLocation {
    /// The path, as the PTX spells it.
    pub file: String,
    /// The line, from 1.
    pub line: u32,
    /// The column, from 1; 0 if unknown.
    pub column: u32,
}

impl fmt::Display for SourceLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)?;
        if self.column != 0 {
            write!(f, ":{}", self.column)?;
        }
        Ok(())
    }
}

/// A fault that stopped a launch.
#[derive(Clone, Debug)]
pub struct Finding {
    pub(crate) kind: FindingKind,
    pub(crate) message: String,
    pub(crate) block: Option<[u32; 3]>,
    pub(crate) warp: Option<u32>,
    pub(crate) ptx_line: Option<u32>,
    pub(crate) location: Option<SourceLocation>,
    pub(crate) notes: Vec<String>,
    pub(crate) printed: String,
}

/// The result of anything that can stop a launch.
pub(crate) type Outcome<T = ()> = Result<T, Box<Finding>>;

/// Returns a [`Finding`] with no place yet: the interpreter adds the place as the error passes through it.
macro_rules! fault {
    ($kind:ident, $($message:tt)*) => {
        return Err($crate::finding::Finding::new($crate::finding::FindingKind::$kind, format!($($message)*)))
    };
}
pub(crate) use fault;

impl Finding {
    #[cold]
    pub(crate) fn new(kind: FindingKind, message: String) -> Box<Self> {
        Box::new(Self {
            kind,
            message,
            block: None,
            warp: None,
            ptx_line: None,
            location: None,
            notes: Vec::new(),
            printed: String::new(),
        })
    }

    /// The class of fault.
    pub fn kind(&self) -> FindingKind {
        self.kind
    }

    /// What went wrong, without the place. For a panic, the kernel's own message.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The block's index in the grid, if a block was at fault.
    pub fn block(&self) -> Option<[u32; 3]> {
        self.block
    }

    /// The warp's index in its block, if a warp was at fault.
    pub fn warp(&self) -> Option<u32> {
        self.warp
    }

    /// The instruction's line in the PTX text, from 1.
    pub fn ptx_line(&self) -> Option<u32> {
        self.ptx_line
    }

    /// The source line: from `.loc` directives, or for a panic, the one that it names.
    pub fn location(&self) -> Option<&SourceLocation> {
        self.location.as_ref()
    }

    /// What the kernel printed before it stopped.
    pub fn printed(&self) -> &str {
        &self.printed
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.kind, self.message)?;
        if let Some(location) = &self.location {
            write!(f, "\n  --> {location}")?;
        }
        if let (Some([x, y, z]), Some(warp), Some(line)) = (self.block, self.warp, self.ptx_line) {
            write!(f, "\n   = block ({x}, {y}, {z}), warp {warp}, PTX line {line}")?;
        }
        self.notes.iter().try_for_each(|note| write!(f, "\n   = {note}"))
    }
}

impl std::error::Error for Finding {}
