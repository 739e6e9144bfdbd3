//! Records simulated launches for `tilewright inspect`. Not a stable interface.
//!
//! If `TILEWRIGHT_INSPECT` names a folder, the process keeps one file there for each kernel: its largest launch so far.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};
use std::{env, fs};

use serde::{Deserialize, Serialize};
use tilewright_sim::{LineCounters, Summary};

use crate::Compiled;
use crate::device::ptx::ptx;
use crate::error::{Error, Result};
use crate::sync::lock;

/// The environment variable that names the folder of records.
pub const FOLDER_VARIABLE: &str = "TILEWRIGHT_INSPECT";
/// The environment variable that holds the shape, as `RxC`, that `tilewright inspect` asks a kernel's test to run.
pub const SHAPE_VARIABLE: &str = "TILEWRIGHT_INSPECT_SHAPE";
const EXTENSION: &str = "json";

static FOLDER: LazyLock<Option<PathBuf>> =
    LazyLock::new(|| env::var_os(FOLDER_VARIABLE).filter(|value| !value.is_empty()).map(PathBuf::from));

/// The steps and the file of each kernel's largest launch, by the address of the kernel's descriptor.
static LARGEST: Mutex<BTreeMap<usize, (u64, PathBuf)>> = Mutex::new(BTreeMap::new());

/// A kernel, with the counters of one launch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    /// The name of the entry point.
    pub name: String,
    /// The architecture, as ptxas spells it.
    pub arch: String,
    /// The declaration, as `file:line`.
    pub declared_at: String,
    /// The dynamic shared memory of a block.
    pub shared_bytes: u32,
    /// The kernel's module.
    pub ptx: String,
    /// The launch, if there was one.
    pub launch: Option<Profile>,
}

/// The counters of a launch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Profile {
    /// The blocks of the grid.
    pub grid: [u32; 3],
    /// The threads of a block.
    pub block: [u32; 3],
    /// Each warp's `mma`s and each warpgroup's `wgmma`s.
    pub tensor_core_instructions: u64,
    /// The sums over all instructions, those with no source line included.
    #[serde(flatten)]
    pub total: Counts,
    /// The source lines that ran, by file and line.
    pub lines: Vec<Line>,
}

/// A source line that ran.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Line {
    /// The path, as the PTX spells it.
    pub file: String,
    /// The line's number, from 1.
    pub line: u32,
    /// The line's text, if the file was found.
    pub source: Option<String>,
    /// The line's work.
    #[serde(flatten)]
    pub counts: Counts,
}

/// The sums of some [`LineCounters`].
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    /// Warp instructions.
    pub instructions: u64,
    /// 32-byte sectors of global memory.
    pub sectors: u64,
    /// The sectors of perfectly coalesced accesses.
    pub ideal_sectors: u64,
    /// The wavefronts through shared memory with no bank conflict.
    pub ideal_passes: u64,
    /// The wavefronts that bank conflicts added.
    pub extra_passes: u64,
}

impl Counts {
    /// Adds up `lines`.
    pub fn of<'a>(lines: impl IntoIterator<Item = &'a LineCounters>) -> Self {
        lines.into_iter().fold(Self::default(), |sum, line| Self {
            instructions: sum.instructions + line.instructions,
            sectors: sum.sectors + line.sectors,
            ideal_sectors: sum.ideal_sectors + line.ideal_sectors,
            ideal_passes: sum.ideal_passes + line.ideal_passes,
            extra_passes: sum.extra_passes + line.extra_passes,
        })
    }
}

impl Record {
    /// Describes a kernel, and any profiled launch of it. It reads the source lines from where the kernel was built.
    pub fn new(compiled: &Compiled, summary: Option<&Summary>) -> Self {
        Self {
            name: compiled.name.to_owned(),
            arch: compiled.arch.name().to_owned(),
            declared_at: compiled.declared_at.to_owned(),
            shared_bytes: compiled.shared_bytes,
            ptx: ptx(compiled),
            launch: summary.map(|summary| Profile::new(compiled, summary)),
        }
    }

    /// Reads the records that any number of processes left in `folder`. A kernel has one from each process that ran it.
    pub fn read_all(folder: &Path) -> Result<Vec<Self>> {
        let bad = |path: &Path, reason: String| Error::BadFile { path: path.to_owned(), reason };
        let paths: io::Result<Vec<_>> = fs::read_dir(folder).and_then(|all| all.map(|it| Ok(it?.path())).collect());
        let paths = paths.map_err(|error| bad(folder, error.to_string()))?;
        let read = |path: &PathBuf| {
            let bytes = fs::read(path).map_err(|error| bad(path, error.to_string()))?;
            serde_json::from_slice(&bytes).map_err(|error| {
                bad(path, format!("{error}; the program and this command must use the same version of Tilewright"))
            })
        };
        paths.iter().filter(|path| path.extension().is_some_and(|it| it == EXTENSION)).map(read).collect()
    }

    /// Writes a new file in `folder`. The file gets its extension only when it is whole.
    fn write(&self, folder: &Path) -> io::Result<PathBuf> {
        let mut file = tempfile::Builder::new().prefix(&format!("{}-", self.name)).tempfile_in(folder)?;
        file.write_all(&serde_json::to_vec(self)?)?;
        let path = file.path().with_extension(EXTENSION);
        file.persist(&path)?;
        Ok(path)
    }
}

impl Profile {
    fn new(compiled: &Compiled, summary: &Summary) -> Self {
        let folders: Vec<(PathBuf, PathBuf)> = match compiled.folders {
            Some([own, dsl]) => vec![("tilewright-dsl".into(), dsl.into()), (PathBuf::new(), own.into())],
            None => Vec::new(),
        };
        let line = |counters: &LineCounters| {
            let at = counters.location.as_ref()?;
            let source = at.read_line(&folders);
            Some(Line { file: at.file.clone(), line: at.line, source, counts: Counts::of([counters]) })
        };
        Self {
            grid: summary.grid,
            block: summary.block,
            tensor_core_instructions: summary.tensor_core_instructions,
            total: Counts::of(&summary.lines),
            lines: summary.lines.iter().filter_map(line).collect(),
        }
    }
}

/// Whether `TILEWRIGHT_INSPECT` is set, so that simulated launches are recorded.
pub(crate) fn is_recording() -> bool {
    FOLDER.is_some()
}

/// Records a launch, if recording is on and the kernel has had no launch of as many steps.
pub(super) fn record(compiled: &'static Compiled, summary: &Summary) -> Result<()> {
    let Some(folder) = &*FOLDER else { return Ok(()) };
    let key = std::ptr::from_ref(compiled).addr();
    let mut largest = lock(&LARGEST);
    if largest.get(&key).is_some_and(|&(steps, _)| steps >= summary.steps) {
        return Ok(());
    }
    let path = Record::new(compiled, Some(summary)).write(folder).map_err(|error| Error::Simulator {
        reason: format!("{FOLDER_VARIABLE}={} must name a folder that can be written: {error}", folder.display()),
    })?;
    if let Some((_, smaller)) = largest.insert(key, (summary.steps, path)) {
        // A file that stays only takes space, as the reader picks the largest launch too.
        let _ = fs::remove_file(smaller);
    }
    Ok(())
}
