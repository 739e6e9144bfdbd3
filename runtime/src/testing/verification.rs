//! Verifies the native kernels for Ada and Blackwell on a real card. Until that is done, the card takes the portable path.
//!
//! [`run`] starts a child process for each stock variant that the card could run, so that a hang or a crash costs only that
//! variant. The child calls [`check`], which runs the variant's property tests and times it against the portable path. A
//! variant that is right and faster is enabled, for that model of card and that driver, until its code changes.
//!
//! The verdicts go to the file that `TILEWRIGHT_VERIFIED` names: by default `tilewright/verified.json` in the user's cache
//! folder. The simulator runs the tests, but times and records nothing.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use serde::{Deserialize, Serialize};

use super::timed::{GROUPS, Operands};
use super::{Failure, FamilyTest};
use crate::device::{Device, DeviceName};
use crate::error::{Error, Result};
use crate::ops::gemm::Family;
use crate::ops::stock::native_variants;
use crate::select::Search;
use crate::select::verified;
pub use crate::select::verified::Verdict;
use crate::tune::timing;
use crate::{GemmVariant, GroupAxis};

/// The time that one variant's process gets by default.
pub const USUAL_LIMIT: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(20);
const TIMED_SIDE: usize = 4096;
const TIMED_LAUNCHES: usize = 8;
const TIMING_BUDGET: Duration = Duration::from_millis(200);
/// The characters of a crashed child's messages that a report keeps, from their end.
const KEPT_CHARACTERS: usize = 2000;

/// What became of one variant.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Outcome {
    /// The variant's name.
    pub variant: String,
    /// Whether it is enabled, and if not, why.
    pub verdict: Verdict,
    /// For a failure, what went wrong.
    pub failure: Option<String>,
    /// The microseconds of the variant and of the portable path, on one GEMM that suits its tile.
    pub us: Option<[f64; 2]>,
}

/// The outcome of a verification. Its `Display` is a report for a bug tracker.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The release, the compiler, the card and its driver.
    pub setting: String,
    /// One for each stock variant that needs verification on the card.
    pub outcomes: Vec<Outcome>,
    /// The file in which the verdicts were recorded, if they were.
    pub file: Option<PathBuf>,
    /// Why that file could not be written. The verdicts then last only as long as this process.
    pub unrecorded: Option<String>,
}

impl Report {
    /// Whether every variant is right, whatever its speed.
    pub fn passed(&self) -> bool {
        self.outcomes.iter().all(|outcome| matches!(outcome.verdict, Verdict::Passed | Verdict::Slower))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n", self.setting)?;
        if self.outcomes.is_empty() {
            return write!(f, "No kernel of this build needs verification on this card.");
        }
        writeln!(f, "| Variant | Verdict | Time in µs | Portable |\n|---|---|---|---|")?;
        for Outcome { variant, verdict, us, .. } in &self.outcomes {
            let verdict = match verdict {
                Verdict::Passed => "passed",
                Verdict::Slower => "right, but slower: not enabled",
                Verdict::Failed => "FAILED",
                Verdict::TimedOut => "TIMED OUT",
            };
            let [own, portable] = [0, 1].map(|at| us.map_or("-".to_owned(), |us| format!("{:.1}", us[at])));
            writeln!(f, "| `{variant}` | {verdict} | {own} | {portable} |")?;
        }
        for Outcome { variant, failure, .. } in &self.outcomes {
            failure.iter().try_for_each(|failure| writeln!(f, "\n`{variant}`:\n\n```text\n{failure}\n```"))?;
        }
        let passed = self.outcomes.iter().filter(|outcome| outcome.verdict == Verdict::Passed).count();
        write!(f, "\n{passed} of {} variants passed. ", self.outcomes.len())?;
        match (&self.file, &self.unrecorded) {
            (Some(file), _) => write!(f, "Those are enabled, as recorded in {}.", file.display()),
            (_, Some(cause)) => write!(f, "That is not recorded: {cause}."),
            _ => write!(f, "The simulator times and records nothing."),
        }
    }
}

/// The stock variants that `device` must verify.
pub fn variants(device: &Device) -> Vec<&'static GemmVariant> {
    let runs = |variant: &&GemmVariant| variant.compiled.is_some_and(|it| device.description().runs(it.arch));
    native_variants().iter().filter(runs).collect()
}

/// Verifies each of the device's [`variants`] in its own process, which is killed after `limit`, and records the verdicts.
///
/// `child` gives the command for a variant's name. Its process must print what [`check`] returns for that name. `go_on` is
/// called with the number of finished variants while a child runs, and may stop the verification with an error.
pub fn run<E: From<Error>>(
    name: DeviceName,
    limit: Duration,
    child: impl Fn(&str) -> Command,
    mut go_on: impl FnMut(usize) -> Result<(), E>,
) -> Result<Report, E> {
    let device = name.open()?;
    let (card, variants, mut outcomes) = (device.description(), variants(&device), Vec::new());
    let exact = card.ordinal.map(DeviceName::Cuda).or(card.simulated_card().map(DeviceName::Simulated)).unwrap_or(name);
    for variant in &variants {
        let mut command = child(variant.name);
        command.env("TILEWRIGHT_DEVICE", exact.to_string());
        let failed =
            |verdict, failure| Outcome { variant: variant.name.to_owned(), verdict, failure: Some(failure), us: None };
        let mut process = Child::start(command).map_err(|cause| Error::Verification { reason: cause.to_string() })?;
        let start = Instant::now();
        let outcome = loop {
            go_on(outcomes.len())?;
            match process.outcome() {
                Some(outcome) => break outcome.unwrap_or_else(|failure| failed(Verdict::Failed, failure)),
                None if start.elapsed() > limit => {
                    break failed(Verdict::TimedOut, format!("it was killed after {limit:?}"));
                }
                None => thread::sleep(POLL),
            }
        };
        outcomes.push(outcome);
    }
    let saved = record(&device, variants.into_iter().zip(outcomes.iter().map(|outcome| outcome.verdict)));
    let ((major, minor), sm_count) = (card.compute_capability, card.sm_count);
    let driver =
        card.driver_version.map_or("no driver".to_owned(), |(major, minor)| format!("driver for CUDA {major}.{minor}"));
    let setting = format!(
        "Tilewright {}, built with {}, on {} {}\n{}: compute capability {major}.{minor}, {sm_count} SMs, {driver}",
        env!("CARGO_PKG_VERSION"),
        tilewright_kernels::BUILT_WITH,
        std::env::consts::OS,
        std::env::consts::ARCH,
        card.name,
    );
    let unrecorded = saved.as_ref().err().map(ToString::to_string);
    Ok(Report { setting, outcomes, file: saved.unwrap_or_default(), unrecorded })
}

/// Records the verdicts on those variants that need any, if the device is real, and has it select anew.
pub(super) fn record(
    device: &Device,
    verdicts: impl Iterator<Item = (&'static GemmVariant, Verdict)>,
) -> io::Result<Option<PathBuf>> {
    let verdicts = verdicts.filter_map(|(variant, verdict)| Some((variant.compiled?, verdict)));
    let verdicts: Vec<_> = verdicts.filter(|(kernel, _)| kernel.arch.needs_verification()).collect();
    if device.description().is_simulated || verdicts.is_empty() {
        return Ok(None);
    }
    let saved = verified::record(device.description(), &verdicts);
    GemmVariant::cache().forget(device.id());
    saved.map(Some)
}

/// A variant's process, which is killed when this is dropped.
struct Child {
    process: std::process::Child,
    /// Its standard output and standard error. Unlike a pipe, a file never fills.
    streams: [File; 2],
}

impl Child {
    fn start(mut command: Command) -> io::Result<Self> {
        let streams = [tempfile::tempfile()?, tempfile::tempfile()?];
        command.stdin(Stdio::null()).stdout(streams[0].try_clone()?).stderr(streams[1].try_clone()?);
        Ok(Self { process: command.spawn()?, streams })
    }

    /// `None` while it runs, and then its outcome, or how it crashed.
    fn outcome(&mut self) -> Option<Result<Outcome, String>> {
        let status = self.process.try_wait().transpose()?.map_or_else(|error| error.to_string(), |it| it.to_string());
        let [output, messages] = self.streams.each_mut().map(|file| {
            let mut bytes = Vec::new();
            _ = file.rewind().and_then(|()| file.read_to_end(&mut bytes));
            String::from_utf8_lossy(&bytes).trim().to_owned()
        });
        Some(serde_json::from_str(output.lines().last().unwrap_or_default()).map_err(|_| {
            let end = &messages[messages.floor_char_boundary(messages.len().saturating_sub(KEPT_CHARACTERS))..];
            format!("its process ended with {status}\n{end}").trim_end().to_owned()
        }))
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// Tests and times one stock variant in this process, on the device that `TILEWRIGHT_DEVICE` names. It returns the line
/// that [`run`] expects on the child's standard output.
pub fn check(name: &str) -> Result<String> {
    let device = Device::best()?;
    let Some(variant) = variants(&device).into_iter().find(|variant| variant.name == name) else {
        return Err(Error::Verification { reason: format!("`{name}` is no variant that this card must verify") });
    };
    let (verdict, failure, us) = match test_and_time(&device, variant) {
        Ok(us @ Some([own, portable])) if own > portable => (Verdict::Slower, None, us),
        Ok(us) => (Verdict::Passed, None, us),
        Err(failure) => (Verdict::Failed, Some(failure.to_string()), None),
    };
    Ok(serde_json::json!(Outcome { variant: name.to_owned(), verdict, failure, us }).to_string())
}

fn test_and_time(device: &Device, variant: &'static GemmVariant) -> Result<Option<[f64; 2]>, Failure> {
    FamilyTest::new(family_of(variant), None).quick().test(variant)?;
    Ok((!device.description().is_simulated).then(|| time(device, variant, timed_shape(variant))).transpose()?)
}

fn family_of(variant: &GemmVariant) -> Family {
    let family = if variant.groups.is_some() { Family::stock_grouped() } else { Family::stock() };
    if variant.tile.scales.is_some() { family.with_block_scales() } else { family }
}

/// A large GEMM, but for a small tile one with the few tokens, or the small groups, that the tile is for.
fn timed_shape(variant: &GemmVariant) -> [usize; 3] {
    let [rows, cols] = [variant.tile.rows, variant.tile.cols].map(|side| side as usize);
    match variant.groups {
        Some(GroupAxis::M) if rows < 128 => [GROUPS * rows, TIMED_SIDE, TIMED_SIDE],
        None if rows * cols <= 64 * 64 => [TIMED_SIDE, cols, TIMED_SIDE],
        _ => [TIMED_SIDE; 3],
    }
}

/// The microseconds of the variant, and of the portable path.
fn time(device: &Device, variant: &'static GemmVariant, shape: [usize; 3]) -> Result<[f64; 2]> {
    let (stream, own) = (device.stream(), Operands::new(device, family_of(variant), variant, shape)?);
    let sides = [own, Operands::portable(device, variant, shape)?];
    // A first launch loads the kernels and sizes the workspace, which a capture cannot.
    sides.iter().try_for_each(Operands::queue)?;
    let capture = |side: &Operands| stream.capture(|| (0..TIMED_LAUNCHES).try_for_each(|_| side.queue()));
    let us = timing::medians(&stream, &[capture(&sides[0])?, capture(&sides[1])?], TIMED_LAUNCHES, TIMING_BUDGET)?;
    Ok([us[0], us[1]])
}

#[cfg(all(test, feature = "native"))]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::{Card, SimulatorOptions};

    #[test]
    #[cfg(unix)]
    fn a_child_that_hangs_or_crashes_costs_only_its_own_variant() -> Result<()> {
        let name = DeviceName::Simulated(Card::Rtx4090);
        let names: Vec<_> = variants(&name.open()?).iter().map(|variant| variant.name).collect();
        let child = |variant: &str| {
            let passed = Outcome { variant: variant.to_owned(), verdict: Verdict::Passed, failure: None, us: None };
            let script = match names.iter().position(|name| *name == variant) {
                Some(0) => "exec sleep 60".to_owned(),
                Some(1) => "echo an illegal address >&2; exit 3".to_owned(),
                _ => format!("echo '{}'", serde_json::json!(passed)),
            };
            let mut command = Command::new("sh");
            command.args(["-c", &script]);
            command
        };
        let report = run::<Error>(name, Duration::from_secs(2), child, |_| Ok(()))?;
        let verdicts: Vec<_> = report.outcomes.iter().map(|outcome| outcome.verdict).collect();
        assert_eq!(verdicts[..3], [Verdict::TimedOut, Verdict::Failed, Verdict::Passed]);
        let text = report.to_string();
        assert!(!report.passed() && text.contains("an illegal address") && text.contains("6 of 8"), "{text}");
        Ok(())
    }

    #[test]
    fn every_kind_of_variant_can_be_timed_against_the_portable_path() -> Result<()> {
        let (device, mut kinds) =
            (Device::simulator_with(SimulatorOptions::of(Card::B200).sm_count(2)), HashSet::new());
        for variant in variants(&device).into_iter().filter(|it| kinds.insert((it.groups, it.tile.scales, it.inputs.1)))
        {
            assert!(time(&device, variant, [16, 16, 128])?.iter().all(|&us| us > 0.0), "{}", variant.name);
        }
        assert!(kinds.len() >= 15, "{kinds:?}");
        Ok(())
    }
}
