//! The files that `--out` writes: the JSON, a Markdown table and a chart.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::report::Report;
use super::{chart, markdown};
use crate::tensor_file::WholeFile;

/// Checks that the report's files can be written in `folder`, without changing any that exist.
pub fn try_folder(folder: &Path) -> Result<()> {
    ["bench.json", "bench.md", "bench.svg"].into_iter().try_for_each(|name| file_in(folder, name).map(drop))
}

pub fn draw(report: &Report, folder: &Path) -> Result<()> {
    file_in(folder, "bench.md")?.write_text(&markdown::text(report))?;
    file_in(folder, "bench.svg")?.write_text(&chart::svg(report)?)
}

pub fn save(report: &Report, folder: &Path) -> Result<()> {
    file_in(folder, "bench.json")?.write_text(&format!("{:#}\n", report.json()))?;
    draw(report, folder)
}

fn file_in(folder: &Path, name: &str) -> Result<WholeFile> {
    fs::create_dir_all(folder).with_context(|| format!("cannot write in {}", folder.display()))?;
    WholeFile::new(&folder.join(name))
}
