//! Findings: the faults of a launch, with the instructions involved.

mod allowance;
mod kind;
mod location;
mod report;

use std::fmt;
use std::path::PathBuf;

pub use self::allowance::{Allowance, AllowanceError};
pub use self::kind::FindingKind;
pub use self::location::SourceLocation;

/// An instruction involved in a [`Finding`], and the warp that ran it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Site {
    /// The block's index in the grid.
    pub block: [u32; 3],
    /// The warp's index in its block.
    pub warp: u32,
    /// The line in the PTX text, from 1.
    pub ptx_line: u32,
    /// The source line, from `.loc` directives.
    pub location: Option<SourceLocation>,
    /// The lines in other files from which the instruction was inlined into `location`, innermost first.
    pub inlined_from: Vec<SourceLocation>,
    pub(crate) pc: u32,
    pub(crate) ptx: String,
    pub(crate) label: String,
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [x, y, z] = self.block;
        let source = self.location.as_ref().map(|location| format!("{location}, ")).unwrap_or_default();
        write!(f, "block ({x}, {y}, {z}), warp {} ({source}PTX line {})", self.warp, self.ptx_line)
    }
}

/// A fault of a launch. The first one holds [the others](Self::all).
///
/// It displays as a report of them all that quotes the source lines, where their files are found.
#[derive(Clone)]
pub struct Finding {
    pub(crate) kind: FindingKind,
    pub(crate) message: String,
    pub(crate) site: Option<Site>,
    pub(crate) other: Option<Site>,
    /// The line that a panic names, until the finding has a site.
    pub(crate) location: Option<SourceLocation>,
    declaration: Option<SourceLocation>,
    /// Prefixes of source paths, and the folders that they stand for.
    source_folders: Vec<(PathBuf, PathBuf)>,
    pub(crate) notes: Vec<String>,
    help: Option<&'static str>,
    pub(crate) seed: u64,
    pub(crate) printed: String,
    pub(crate) rest: Vec<Finding>,
}

/// The result of anything that can stop a launch.
pub(crate) type Outcome<T = ()> = Result<T, Box<Finding>>;

/// Returns early with a [`Finding`] that has no site yet. The interpreter adds the site as the error propagates.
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
            site: None,
            other: None,
            location: None,
            declaration: None,
            source_folders: Vec::new(),
            notes: Vec::new(),
            help: None,
            seed: 0,
            printed: String::new(),
            rest: Vec::new(),
        })
    }

    pub(crate) fn at(mut self: Box<Self>, site: Site) -> Box<Self> {
        self.site = Some(site);
        self
    }

    pub(crate) fn beside(mut self: Box<Self>, other: Site) -> Box<Self> {
        self.other = Some(other);
        self
    }

    pub(crate) fn note(mut self: Box<Self>, note: String) -> Box<Self> {
        self.notes.push(note);
        self
    }

    pub(crate) fn help(mut self: Box<Self>, help: &'static str) -> Box<Self> {
        self.help = Some(help);
        self
    }

    /// Adds to the report where the kernel was declared. That tells apart kernels that share their code.
    pub fn set_declaration(&mut self, file: &str, line: u32) {
        self.declaration = Some(SourceLocation { file: file.to_owned(), line, column: 0 });
    }

    /// Makes the report look in `folder` for source paths that start with `prefix`, which may be empty.
    ///
    /// The first matching prefix is used. Other paths are looked for from the working directory upwards.
    pub fn add_source_folder(&mut self, prefix: impl Into<PathBuf>, folder: impl Into<PathBuf>) {
        self.source_folders.push((prefix.into(), folder.into()));
    }

    /// The launch's distinct findings: this one, which is the likeliest root cause, and then the others.
    pub fn all(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.rest)
    }

    /// The class of fault.
    pub fn kind(&self) -> FindingKind {
        self.kind
    }

    /// What went wrong, without the location. For a panic, the kernel's own message.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The block's index in the grid, if a block was at fault.
    pub fn block(&self) -> Option<[u32; 3]> {
        self.site.as_ref().map(|site| site.block)
    }

    /// The warp's index in its block, if a warp was at fault.
    pub fn warp(&self) -> Option<u32> {
        self.site.as_ref().map(|site| site.warp)
    }

    /// The instruction's line in the PTX text, from 1.
    pub fn ptx_line(&self) -> Option<u32> {
        self.site.as_ref().map(|site| site.ptx_line)
    }

    /// The source line: from `.loc` directives, or for a panic, the one that it names.
    pub fn location(&self) -> Option<&SourceLocation> {
        self.site.as_ref()?.location.as_ref()
    }

    /// The other instruction involved, such as the earlier access of a race.
    pub fn other(&self) -> Option<&Site> {
        self.other.as_ref()
    }

    /// The seed of the schedule under which the fault occurred.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// What the kernel printed before it stopped.
    pub fn printed(&self) -> &str {
        &self.printed
    }
}

/// Prints the same report as `Display`, because `unwrap` and a failing test show `Debug`.
impl fmt::Debug for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}\n")
    }
}

impl std::error::Error for Finding {}
