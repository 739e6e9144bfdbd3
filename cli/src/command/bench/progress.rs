//! Prints and saves each case's results as soon as it has been timed.

use std::fmt::Display;
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use tilewright_benches::Rival;

use super::report::{Report, Row};
use super::table::Table;
use super::{chart, markdown};
use crate::console;
use crate::tensor_file::WholeFile;

fn file_in(folder: &Path, name: &str) -> Result<WholeFile> {
    fs::create_dir_all(folder).with_context(|| format!("cannot write in {}", folder.display()))?;
    WholeFile::new(&folder.join(name))
}

/// Writes the Markdown table and the chart.
pub fn draw(report: &Report, folder: &Path) -> Result<()> {
    file_in(folder, "bench.md")?.write_text(&markdown::text(report))?;
    file_in(folder, "bench.svg")?.write_text(&chart::svg(report)?)
}

pub struct Progress<'a> {
    report: Report,
    /// Drawn only if standard error is a terminal.
    bar: ProgressBar,
    folder: Option<&'a Path>,
    json: bool,
    table: Table,
}

impl<'a> Progress<'a> {
    /// Prints the table's heading, and starts a progress bar of `cases` steps. Results are saved in `folder`.
    pub fn start(report: Report, cases: usize, folder: Option<&'a Path>, json: bool, table: Table) -> Result<Self> {
        // Fail on an unwritable folder before timing anything.
        for name in ["bench.json", "bench.md", "bench.svg"] {
            folder.map(|folder| file_in(folder, name)).transpose()?;
        }
        let bar = console::progress_bar(cases, "{bar:30} {pos}/{len}, {eta} left  {wide_msg}")?;
        bar.enable_steady_tick(Duration::from_millis(500));
        let progress = Self { report, bar, folder, json, table };
        progress.print(&progress.report.title())?;
        progress.print(&table.line(&table.headings()))?;
        Ok(progress)
    }

    /// Writes a line of the table to standard output, or to standard error under `--json`.
    fn print(&self, line: &str) -> Result<()> {
        if self.json {
            self.tell(line.trim_end());
            return Ok(());
        }
        self.bar.suspend(|| console::print(line.trim_end()))
    }

    pub fn tell(&self, line: impl Display) {
        self.bar.suspend(|| console::tell(line));
    }

    pub fn working_on(&self, what: &str) {
        self.bar.set_message(what.to_owned());
    }

    /// Shows that this case is being timed, and returns its empty row.
    pub fn begin(&self, name: String, dtype: impl Display) -> Row {
        self.working_on(&format!("{name} in {dtype}"));
        Row::new(name, dtype)
    }

    /// A copy of `row` for each peer that has a time, or `row` alone if none has. Only the first keeps the other variants.
    pub fn beside_each(&self, mut row: Row, rivals: Vec<Rival>) -> Vec<Row> {
        let mut rows = Vec::new();
        for rival in rivals {
            match rival.us {
                Ok(us) => {
                    rows.push(Row { peer_host_us: rival.host_us, ..row.clone() }.beside(rival.name, Some(us)));
                    row.others.clear();
                }
                Err(reason) => self.tell(format_args!("note: on {}, {reason}", row.name)),
            }
        }
        if rows.is_empty() { vec![row] } else { rows }
    }

    pub fn add(&mut self, row: Row) -> Result<()> {
        self.add_all(vec![row])
    }

    pub fn add_all(&mut self, rows: Vec<Row>) -> Result<()> {
        rows.iter().flat_map(|row| self.table.cells(row)).try_for_each(|cells| self.print(&self.table.line(&cells)))?;
        self.report.cases.extend(rows);
        self.bar.inc(1);
        let Some(folder) = self.folder else { return Ok(()) };
        file_in(folder, "bench.json")?.write_text(&format!("{:#}\n", self.report.json()))?;
        draw(&self.report, folder)
    }

    pub fn finish(self) -> Result<Report> {
        self.bar.finish_and_clear();
        self.report.summary_lines().try_for_each(|line| self.print(&line))?;
        if self.json {
            console::print_json(&self.report.json())?;
        }
        Ok(self.report)
    }
}
