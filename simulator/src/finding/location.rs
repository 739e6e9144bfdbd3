//! Source locations, and the text that stands at them.

use std::fmt;
use std::path::{Path, PathBuf};

const MAX_SOURCE_BYTES: u64 = 16 << 20;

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

impl SourceLocation {
    /// Reads the line's text, if its file can be found.
    ///
    /// Each of `folders` is a prefix of source paths, which may be empty, and the folder that it stands for. The first
    /// matching prefix is used. Other paths are looked for from the working directory upwards.
    pub fn read_line(&self, folders: &[(PathBuf, PathBuf)]) -> Option<String> {
        let file = Path::new(&self.file);
        let paths: Vec<PathBuf> =
            match folders.iter().find_map(|(prefix, folder)| Some(folder.join(file.strip_prefix(prefix).ok()?))) {
                Some(path) => vec![path],
                None => std::env::current_dir().ok()?.ancestors().map(|folder| folder.join(file)).collect(),
            };
        let is_source =
            |path: &Path| path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_SOURCE_BYTES);
        let text = std::fs::read_to_string(paths.iter().find(|path| is_source(path))?).ok()?;
        text.lines().nth(self.line.checked_sub(1)? as usize).map(str::to_owned)
    }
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
