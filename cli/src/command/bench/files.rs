//! The files that `--out` writes: the JSON, a Markdown table and a chart.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::report::Report;
use super::{chart, markdown};
use crate::tensor_file::WholeFile;

/// Finds out whether a run could be saved in `folder`, and leaves an earlier run's files as they are.
pub fn try_folder(folder: &Path) -> Result<()> {
    ["bench.json", "bench.md", "bench.svg"].into_iter().try_for_each(|name| file_in(folder, name).map(drop))
}

/// Writes the table and the chart into `folder`.
pub fn draw(report: &Report, folder: &Path) -> Result<()> {
    file_in(folder, "bench.md")?.write_text(&markdown::text(report))?;
    file_in(folder, "bench.svg")?.write_text(&chart::svg(report)?)
}

/// Writes the JSON, the table and the chart into `folder`.
pub fn save(report: &Report, folder: &Path) -> Result<()> {
    file_in(folder, "bench.json")?.write_text(&format!("{:#}\n", report.json()))?;
    draw(report, folder)
}

/// Makes the folder if need be.
fn file_in(folder: &Path, name: &str) -> Result<WholeFile> {
    fs::create_dir_all(folder).with_context(|| format!("cannot write in {}", folder.display()))?;
    WholeFile::new(&folder.join(name))
}
