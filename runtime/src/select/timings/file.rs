//! The file of timings. Whatever this version does not understand in it is written back as it was read.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

const VERSION: u64 = 1;

/// The time of one candidate on one device and problem.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct Entry {
    pub device: String,
    pub problem: String,
    pub variant: String,
    pub kernel: String,
    pub swapped: bool,
    pub split: u32,
    /// How a weight gradient is cut into tiles and boxes.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub cut: String,
    pub us: f64,
}

impl Entry {
    fn parse(value: &Value) -> Option<Self> {
        Self::deserialize(value).ok().filter(|entry| entry.us > 0.0)
    }

    /// Whether both entries time the same candidate of the same problem on the same device.
    pub fn repeats(&self, other: &Self) -> bool {
        self.kernel == other.kernel && *self == Self { us: self.us, ..other.clone() }
    }
}

#[derive(Deserialize, Serialize)]
struct Document {
    version: u64,
    timings: Vec<Value>,
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

/// Why a file's timings cannot be used.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Trouble {
    #[error("it has version {0}, and this release knows only {VERSION}; upgrade, or name another in TILEWRIGHT_TUNING")]
    Newer(u64),
    #[error("it is damaged ({0}); the next tuning sets it aside")]
    Damaged(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Document {
    fn empty() -> Self {
        Self { version: VERSION, timings: Vec::new(), unknown: Map::new() }
    }

    fn read(path: &Path) -> Result<Self, Trouble> {
        match fs::metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::empty()),
            // Reading a pipe might never end, and a device must not be replaced.
            Ok(found) if !found.is_file() => return Err(io::Error::other("it is a folder, a pipe or a device").into()),
            _ => {}
        }
        let damaged = |error: serde_json::Error| Trouble::Damaged(error.to_string());
        let text = decode(fs::read(path)?).ok_or_else(|| Trouble::Damaged("it is not UTF-8".to_owned()))?;
        let text = text.trim_start_matches('\u{FEFF}').trim();
        if text.is_empty() {
            return Ok(Self::empty());
        }
        let value: Value = serde_json::from_str(text).map_err(damaged)?;
        match value["version"].as_u64() {
            Some(VERSION) => serde_json::from_value(value).map_err(damaged),
            Some(version) if version > VERSION => Err(Trouble::Newer(version)),
            _ => Err(Trouble::Damaged("it has no version number".to_owned())),
        }
    }

    fn insert(&mut self, entry: &Entry) {
        match self.timings.iter_mut().find(|old| Entry::parse(old).is_some_and(|old| old.repeats(entry))) {
            Some(old) => old["us"] = entry.us.into(),
            None => self.timings.push(serde_json::json!(entry)),
        }
    }
}

/// Decodes UTF-8, or the UTF-16 with a byte-order mark that Windows PowerShell writes.
fn decode(bytes: Vec<u8>) -> Option<String> {
    let unit = match bytes[..] {
        [0xFF, 0xFE, ..] => u16::from_le_bytes,
        [0xFE, 0xFF, ..] => u16::from_be_bytes,
        _ => return String::from_utf8(bytes).ok(),
    };
    char::decode_utf16(bytes.as_chunks().0.iter().copied().map(unit)).collect::<Result<_, _>>().ok()
}

/// The well-formed entries, and the number of others. It needs no lock, as writers replace the file whole.
pub(crate) fn read(path: &Path) -> Result<(Vec<Entry>, usize), Trouble> {
    let timings = Document::read(path)?.timings;
    let entries: Vec<_> = timings.iter().filter_map(Entry::parse).collect();
    let malformed = timings.len() - entries.len();
    Ok((entries, malformed))
}

/// Merges `entries` into the file's current contents. If the file was damaged, returns the path it was moved to.
pub(crate) fn merge(path: &Path, entries: &[Entry]) -> Result<Option<PathBuf>, Trouble> {
    // Writing through a link replaces what it points to, not the link.
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let beside = |suffix: &str| path.with_added_extension(suffix);
    if let Err(trouble @ (Trouble::Newer(_) | Trouble::Io(_))) = Document::read(&path) {
        return Err(trouble);
    }
    path.parent().map(fs::create_dir_all).transpose()?;
    // The file is replaced by a rename, so a separate, permanent file is locked. The OS unlocks it if its holder dies.
    let lock = File::options().append(true).create(true).open(beside("lock"))?;
    lock.lock()?;

    let permissions = fs::metadata(&path).ok().map(|found| found.permissions());
    if permissions.as_ref().is_some_and(fs::Permissions::readonly) {
        return Err(io::Error::other("it is read-only").into());
    }
    let (mut document, aside) = match Document::read(&path) {
        Err(Trouble::Damaged(_)) => {
            let aside = (1u64..).map(|number| beside(&format!("damaged-{number}"))).find(|aside| !aside.exists());
            aside.iter().try_for_each(|aside| fs::rename(&path, aside))?;
            (Document::empty(), aside)
        }
        read => (read?, None),
    };
    entries.iter().for_each(|entry| document.insert(entry));

    let temporary = beside("new");
    let replace = || -> io::Result<()> {
        let mut file = File::create(&temporary)?;
        file.write_all((serde_json::to_string_pretty(&document)? + "\n").as_bytes())?;
        permissions.map(|permissions| file.set_permissions(permissions)).transpose()?;
        file.sync_all()?;
        fs::rename(&temporary, &path)
    };
    replace().inspect_err(|_| drop(fs::remove_file(&temporary)))?;
    Ok(aside)
}
