//! Why a build failed, in words for a kernel's author.

use std::fmt;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

/// A failed build. `Debug` prints the same text as `Display`, so that a build script can return it from `main`.
pub struct Error(String);

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// A position in a source file. As in rustc, lines and columns count from 1, and columns count characters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Location {
    pub file: String,
    pub line: usize,
    pub column: usize,
}

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    /// An error that quotes the source at `location`, as rustc would. The location's file is relative to `folder`.
    pub(crate) fn at(folder: &Path, location: &Location, message: &str, help: &str) -> Self {
        let source = std::fs::read_to_string(folder.join(&location.file)).unwrap_or_default();
        let Some(line) = source.lines().nth(location.line.saturating_sub(1)) else {
            return Self(format!("{message}\n --> {}:{}:{}: {help}", location.file, location.line, location.column));
        };
        let start = line.char_indices().nth(location.column.saturating_sub(1)).map_or(0, |(byte, _)| byte);
        let snippet = Snippet::source(line)
            .line_start(location.line)
            .path(&location.file)
            .annotation(AnnotationKind::Primary.span(start..start).label(help));
        let report = [Level::ERROR.primary_title(message).element(snippet)];
        Self(format!("a kernel cannot be built\n{}", Renderer::plain().term_width(400).render(&report)))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

/// Names the file in an error from the operating system.
pub(crate) trait Doing<T> {
    fn doing(self, verb: &str, path: &Path) -> Result<T>;
}

impl<T> Doing<T> for std::io::Result<T> {
    fn doing(self, verb: &str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error(format!("cannot {verb} {}: {cause}", path.display())))
    }
}
