//! Runs a crate's tests, or any command, on the simulator, and collects the launches that it recorded.

use std::cmp::Reverse;
use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result, bail, ensure};
use tilewright::inspection::{FOLDER_VARIABLE, Record, SHAPE_VARIABLE};

use crate::{Verdict, console};

const TESTS: [&str; 3] = ["cargo", "test", "--no-fail-fast"];
/// A message lists at most this many kernels.
const MAX_LISTED: usize = 12;

pub struct Program<'a> {
    /// The folder to run in.
    pub package: Option<&'a Path>,
    /// The program and its arguments, or nothing for the crate's tests.
    pub command: &'a [OsString],
    pub shape: Option<[usize; 2]>,
}

impl Program<'_> {
    /// The largest launch of each kernel whose name contains `name`, and whether the program succeeded.
    pub fn inspect(&self, name: &str) -> Result<(Vec<Record>, Verdict)> {
        if let Some(folder) = self.package {
            let has_manifest = folder.join("Cargo.toml").is_file();
            ensure!(has_manifest, "{} has no Cargo.toml; give `--crate` the folder of a crate", folder.display());
        }
        let words = if self.command.is_empty() { TESTS.map(OsString::from).to_vec() } else { self.command.to_vec() };
        let spelt = words.iter().map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
        let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
        let status = self.run(&words, folder.path()).with_context(|| format!("cannot run `{spelt}`"))?;

        let launched = largest_launches(Record::read_all(folder.path())?);
        // With no name, the stock kernels that fill a test's inputs would bury the user's own.
        let hides_stock = name.is_empty() && !launched.iter().all(is_stock);
        let is_wanted = |record: &Record| record.name.contains(name) && !(hides_stock && is_stock(record));
        let (wanted, others): (Vec<_>, Vec<_>) = launched.into_iter().partition(is_wanted);
        if wanted.is_empty() {
            let failure = if status.success() { String::new() } else { format!("failed ({status}), and ") };
            ensure!(!others.is_empty(), "`{spelt}` {failure}ran no kernel to its end on the simulator");
            bail!("`{spelt}` {failure}ran no kernel whose name contains `{name}`; it ran {}", list(&others));
        }
        if hides_stock && !others.is_empty() {
            console::tell(format_args!("tilewright: stock kernels are reported only by name: {}", list(&others)));
        }
        if !status.success() {
            console::tell(format_args!("tilewright: `{spelt}` failed ({status}); these launches ran to their end"));
        }
        Ok((wanted, if status.success() { Verdict::Passed } else { Verdict::CheckFailed }))
    }

    fn run(&self, words: &[OsString], records: &Path) -> io::Result<ExitStatus> {
        let mut command = Command::new(&words[0]);
        // Standard output is kept for the report.
        command.args(&words[1..]).stdout(io::stderr());
        command.env("TILEWRIGHT_DEVICE", "sim").env(FOLDER_VARIABLE, std::path::absolute(records)?);
        if let Some([rows, cols]) = self.shape {
            command.env(SHAPE_VARIABLE, format!("{rows}x{cols}"));
        }
        if let Some(folder) = self.package {
            command.current_dir(folder);
        }
        command.status()
    }
}

/// Keeps the launch of each kernel that ran the most instructions, in the order of the names.
fn largest_launches(mut records: Vec<Record>) -> Vec<Record> {
    let size = |record: &Record| Reverse(record.launch.as_ref().map(|launch| launch.total.instructions));
    records.sort_by(|a, b| (&a.name, &a.ptx, size(a)).cmp(&(&b.name, &b.ptx, size(b))));
    records.dedup_by(|a, b| a.ptx == b.ptx);
    records
}

fn is_stock(record: &Record) -> bool {
    tilewright::kernels().iter().any(|kernel| kernel.name == record.name && kernel.declared_at == record.declared_at)
}

fn list(records: &[Record]) -> String {
    let names: Vec<_> = records.iter().take(MAX_LISTED).map(|record| record.name.as_str()).collect();
    match records.len() - names.len() {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}
