//! Why a build failed, in words for a kernel's author.

use std::fmt;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

/// A failed build. `Debug` prints the same text as `Display`, so that a build script can return it from `main`.
pub struct Error(String);

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// A place in the source, as rustc counts: from 1, in characters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub file: String,
    pub line: usize,
    pub column: usize,
}

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    /// A mistake at `place`, whose file is relative to `folder`, shown as rustc would.
    pub(crate) fn at(folder: &Path, place: &Place, message: &str, way_out: &str) -> Self {
        let source = std::fs::read_to_string(folder.join(&place.file)).unwrap_or_default();
        let Some(line) = source.lines().nth(place.line.saturating_sub(1)) else {
            return Self(format!("{message}\n --> {}:{}:{}: {way_out}", place.file, place.line, place.column));
        };
        let start = line.char_indices().nth(place.column.saturating_sub(1)).map_or(0, |(byte, _)| byte);
        let snippet = Snippet::source(line)
            .line_start(place.line)
            .path(&place.file)
            .annotation(AnnotationKind::Primary.span(start..start).label(way_out));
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
