//! The record of which kernels a real card has verified. A kernel for an architecture on which Tilewright has never run is
//! chosen only once it has passed its tests on that model of card, with that driver.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, Once};
use std::{env, fs};

use etcetera::BaseStrategy;
use serde::{Deserialize, Serialize};

use super::timings::identity;
use crate::Compiled;
use crate::device::DeviceDescription;
use crate::formats::whole_file::WholeFile;
use crate::sync::lock;

const VERSION: u32 = 1;

/// How a kernel's verification ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// It is right, and the selector may choose it.
    Passed,
    /// It is right, but slower than the portable kernel.
    Slower,
    /// It gave a wrong result, or its process crashed.
    Failed,
    /// It did not end within the time limit.
    TimedOut,
}

/// For each card and driver, and each digest of a kernel's code, the verdict.
#[derive(Default, Deserialize, Serialize)]
struct Record {
    version: u32,
    cards: BTreeMap<String, BTreeMap<String, Verdict>>,
}

/// A file that cannot be read verifies nothing.
static KNOWN: LazyLock<Mutex<Record>> =
    LazyLock::new(|| Mutex::new(locate().and_then(|path| Record::read(&path)).unwrap_or_default()));

impl Record {
    fn read(path: &Path) -> io::Result<Self> {
        let record = match fs::read_to_string(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Self { version: VERSION, ..Self::default() },
            text => serde_json::from_str(&text?)
                .map_err(|error| io::Error::other(format!("it is damaged ({error}); delete it")))?,
        };
        match record.version {
            VERSION => Ok(record),
            other => Err(io::Error::other(format!("it has version {other}, and this release knows only {VERSION}"))),
        }
    }
}

/// The file that `TILEWRIGHT_VERIFIED` names, or by default one in the user's cache folder.
fn locate() -> io::Result<PathBuf> {
    match env::var_os("TILEWRIGHT_VERIFIED").filter(|value| !value.is_empty()) {
        Some(named) => Ok(named.into()),
        None => {
            Ok(etcetera::choose_base_strategy().map_err(io::Error::other)?.cache_dir().join("tilewright/verified.json"))
        }
    }
}

fn key(card: &DeviceDescription) -> String {
    let (major, minor) = card.driver_version.unwrap_or_default();
    format!("{}, driver for CUDA {major}.{minor}", card.name)
}

/// Whether the selector may choose `kernel` on `card`. The simulator, and a card that is only described, run nothing real.
pub(crate) fn allows(card: &DeviceDescription, kernel: &'static Compiled) -> bool {
    static NOTICE: Once = Once::new();
    if !kernel.arch.needs_verification() || card.ordinal.is_none() {
        return true;
    }
    let verdict = lock(&KNOWN).cards.get(&key(card)).and_then(|kernels| kernels.get(&identity(kernel)).copied());
    if verdict.is_none() {
        NOTICE.call_once(|| {
            let (arch, name) = (kernel.arch, &card.name);
            let remedy = "`tilewright doctor --verify`, or `tilewright.verify()` in Python, tests and enables them";
            _ = writeln!(
                io::stderr(),
                "tilewright: the {arch} kernels are untested on the {name}, so portable ones run; {remedy}"
            );
        });
    }
    verdict == Some(Verdict::Passed)
}

/// Adds these verdicts on a real card to the file, and to what this process knows. Returns the file's path.
#[cfg_attr(not(feature = "testing"), expect(dead_code))]
pub(crate) fn record(card: &DeviceDescription, verdicts: &[(&'static Compiled, Verdict)]) -> io::Result<PathBuf> {
    record_in(locate(), card, verdicts)
}

fn record_in(
    path: io::Result<PathBuf>,
    card: &DeviceDescription,
    verdicts: &[(&'static Compiled, Verdict)],
) -> io::Result<PathBuf> {
    let add = |record: &mut Record| {
        let kernels = record.cards.entry(key(card)).or_default();
        kernels.extend(verdicts.iter().map(|&(kernel, verdict)| (identity(kernel), verdict)));
    };
    add(&mut lock(&KNOWN));
    let path = std::path::absolute(path?)?;
    let save = || {
        path.parent().map(fs::create_dir_all).transpose()?;
        let file = WholeFile::new(&path)?;
        // The file is replaced by a rename, so a separate one is locked.
        let guard = fs::File::options().append(true).create(true).open(file.path().with_added_extension("lock"))?;
        guard.lock()?;
        let mut record = Record::read(&path)?;
        add(&mut record);
        file.replace(file.stage(|to| serde_json::to_writer_pretty(to, &record).map_err(io::Error::from))?)
    };
    save().map_err(|error| io::Error::other(format!("cannot write {}: {error}", path.display())))?;
    Ok(path)
}

#[cfg(all(test, feature = "native"))]
mod tests {
    use super::*;
    use crate::Arch;

    #[test]
    fn a_real_card_trusts_only_what_passed_on_its_model_and_driver() -> io::Result<()> {
        let (folder, mut card) = (tempfile::tempdir()?, DeviceDescription::b200());
        (card.name, card.ordinal, card.driver_version) = ("a card of this test".to_owned(), Some(0), Some((13, 0)));
        let own = tilewright_kernels::native::variants().filter_map(|it| it.compiled).filter(|it| card.runs(it.arch));
        let kernels: Vec<_> = own.take(4).collect();
        let allowed = |card| kernels.iter().map(|kernel| allows(card, kernel)).collect::<Vec<_>>();
        assert_eq!((allowed(&card), card.native_arch()), (vec![false; 4], None));

        let path = folder.path().join("new/verified.json");
        for (kernel, verdict) in kernels.iter().zip([Verdict::Passed, Verdict::Slower, Verdict::Failed]) {
            record_in(Ok(path.clone()), &card, &[(kernel, verdict)])?;
        }
        assert_eq!((allowed(&card), card.native_arch()), (vec![true, false, false, false], Some(Arch::Sm100a)));
        assert_eq!(Record::read(&path)?.cards[&key(&card)].len(), 3);
        let upgraded = DeviceDescription { driver_version: Some((13, 1)), ..card.clone() };
        assert_eq!(allowed(&upgraded), [false; 4]);

        fs::write(&path, "{")?;
        let refusal = record_in(Ok(path.clone()), &card, &[]).unwrap_err().to_string();
        assert!(refusal.contains("damaged") && fs::read(&path)? == b"{", "{refusal}");
        Ok(())
    }
}
