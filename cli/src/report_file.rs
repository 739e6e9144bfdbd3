//! The files of `--out` and `--chart`. Each is checked for writability before any work, and replaced atomically.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::console;
use crate::tensor_file::WholeFile;

pub struct ReportFile {
    /// The path as the user gave it.
    path: PathBuf,
    file: WholeFile,
}

impl ReportFile {
    /// Opens the file of each format that has a path.
    pub fn open_all<F>(wanted: impl IntoIterator<Item = (F, Option<PathBuf>)>) -> Result<Vec<(F, Self)>> {
        let wanted = wanted.into_iter().filter_map(|(format, path)| Some((format, path?)));
        wanted.map(|(format, path)| Ok((format, Self { file: WholeFile::new(&path)?, path }))).collect()
    }

    pub fn write(&self, text: &str) -> Result<()> {
        self.file.write_text(text)?;
        console::tell(format_args!("wrote {}", self.path.display()));
        Ok(())
    }
}

pub fn check_chart_name(path: Option<&Path>) -> Result<()> {
    let is_svg = |path: &Path| path.extension().is_some_and(|it| it.eq_ignore_ascii_case("svg"));
    ensure!(path.is_none_or(is_svg), "the chart is an SVG; give `--chart` a name that ends in .svg");
    Ok(())
}

/// Replaces control characters with spaces, so that a name stays on one line of a table, and is legal in SVG.
pub fn printable(name: &str) -> String {
    name.replace(|letter: char| letter.is_control() || matches!(letter, '\u{FFFE}' | '\u{FFFF}'), " ")
}

pub fn make_folder(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot make the folder {}", folder.display()))
}
