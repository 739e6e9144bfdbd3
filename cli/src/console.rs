//! Standard output and standard error, either of which a reader may close.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

static CLOSED: AtomicBool = AtomicBool::new(false);

/// Writes a line to standard output. A closed pipe, as after `head`, is not an error.
pub fn print(line: impl Display) -> Result<()> {
    unless_closed(writeln!(io::stdout().lock(), "{line}"))
}

/// Writes part of a line to standard output, at once.
pub fn print_now(text: &str) -> Result<()> {
    unless_closed(io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()))
}

fn unless_closed(outcome: io::Result<()>) -> Result<()> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => {
            CLOSED.store(true, Ordering::Relaxed);
            Ok(())
        }
        other => other.context("cannot write to standard output"),
    }
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(serde_json::to_string_pretty(value)?)
}

/// Writes rows in columns as wide as their widest cells.
pub fn print_table(rows: &[impl AsRef<[String]>]) -> Result<()> {
    print_figures(rows, usize::MAX)
}

/// Writes a table whose first `texts` columns are words, and whose others are figures, aligned to the right.
pub fn print_figures(rows: &[impl AsRef<[String]>], texts: usize) -> Result<()> {
    let width = |column: usize| rows.iter().map(|row| row.as_ref()[column].len()).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows.first().map_or(0, |row| row.as_ref().len())).map(width).collect();
    let cell = |(column, text): (usize, &String)| match widths[column] {
        width if column < texts => format!("{text:width$}  "),
        width => format!("{text:>width$}  "),
    };
    rows.iter().try_for_each(|row| print(row.as_ref().iter().enumerate().map(cell).collect::<String>().trim_end()))
}

/// A bar of `steps` steps, which is drawn only if standard error is a terminal, and is cleared when dropped.
pub fn progress_bar(steps: usize, template: &str) -> Result<ProgressBar> {
    let bar = ProgressBar::new(steps as u64).with_style(ProgressStyle::with_template(template)?);
    Ok(bar.with_finish(ProgressFinish::AndClear))
}

/// Whether the reader of standard output has closed the pipe.
pub fn is_closed() -> bool {
    CLOSED.load(Ordering::Relaxed)
}

/// Writes a line to standard error, if that is still open.
pub fn tell(line: impl Display) {
    let _ = writeln!(io::stderr().lock(), "{line}");
}
