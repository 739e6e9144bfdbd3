//! Prints and saves each case's results as soon as it has been timed.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::report::{Report, Row};
use super::table::Table;
use crate::console;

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
        folder.map(super::files::try_folder).transpose()?;
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len}, {eta} left  {wide_msg}")?;
        let bar = ProgressBar::new(cases as u64).with_style(style).with_finish(ProgressFinish::AndClear);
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

    pub fn tell(&self, line: impl std::fmt::Display) {
        self.bar.suspend(|| console::tell(line));
    }

    pub fn working_on(&self, what: String) {
        self.bar.set_message(what);
    }

    pub fn add(&mut self, row: Row) -> Result<()> {
        self.add_all(vec![row])
    }

    pub fn add_all(&mut self, rows: Vec<Row>) -> Result<()> {
        rows.iter().flat_map(|row| self.table.cells(row)).try_for_each(|cells| self.print(&self.table.line(&cells)))?;
        self.report.cases.extend(rows);
        self.bar.inc(1);
        self.folder.map_or(Ok(()), |folder| super::files::save(&self.report, folder))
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
