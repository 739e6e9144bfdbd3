//! The checkpoint format: safetensors, plus a manifest with checksums of the metadata and of every tensor.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{BufReader, ErrorKind, Read, Write};
use std::path::Path;

use safetensors::tensor::{Dtype, SafeTensors, TensorView};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tilewright::whole_file::WholeFile;

/// Version 1 had one delayed scale for all of a layer's experts, and a scale of 1 where no data had been seen.
pub(super) const VERSION: u64 = 2;
/// The only metadata key. Several keys would be written in an order that changes from run to run.
const KEY: &str = "tilewright";

/// A checkpoint's metadata: everything but its tensors.
#[derive(Debug, Default, Deserialize, Serialize)]
pub(super) struct Facts {
    pub notes: BTreeMap<String, String>,
    /// The optimiser's step count for each parameter, if an optimiser was saved.
    pub steps: Option<BTreeMap<String, u64>>,
    /// The recipe's name for each quantiser.
    pub recipes: BTreeMap<String, String>,
    /// The call count of each NVFP4 quantiser, which seeds its stochastic rounding.
    pub calls: BTreeMap<String, u32>,
    /// For each sharded parameter, the ranges that this rank holds.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub shares: BTreeMap<String, Vec<std::ops::Range<usize>>>,
}

#[derive(Deserialize, Serialize)]
struct Manifest {
    version: u64,
    /// The checksum of `facts`, which is kept as JSON text so that the checksum covers its exact bytes.
    crc32: u32,
    facts: String,
    /// The CRC-32 of each tensor's type, shape and values.
    tensors: BTreeMap<String, u32>,
}

/// A tensor on the host.
pub(super) struct Stored {
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

pub(super) type Tensors = BTreeMap<String, Stored>;

impl Stored {
    fn crc32(&self) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&(self.dtype.bitsize() as u64).to_le_bytes());
        self.shape.iter().for_each(|&size| hasher.update(&(size as u64).to_le_bytes()));
        hasher.update(&self.bytes);
        hasher.finalize()
    }
}

fn text(cause: impl ToString) -> String {
    cause.to_string()
}

pub(super) fn write(path: &Path, version: u64, facts: &Facts, tensors: &Tensors) -> Result<(), String> {
    let file = WholeFile::new(path).map_err(|cause| match cause.kind() {
        ErrorKind::NotFound => "its folder does not exist".to_owned(),
        _ => text(cause),
    })?;
    let facts = serde_json::to_string(facts).map_err(text)?;
    let sums = tensors.iter().map(|(name, tensor)| (name.clone(), tensor.crc32())).collect();
    let manifest = Manifest { version, crc32: crc32fast::hash(facts.as_bytes()), facts, tensors: sums };
    let metadata = HashMap::from([(KEY.to_owned(), serde_json::to_string(&manifest).map_err(text)?)]);
    let views = tensors
        .iter()
        .map(|(name, it)| TensorView::new(it.dtype, it.shape.clone(), &it.bytes).map(|view| (name, view)));
    let bytes =
        safetensors::serialize(views.collect::<Result<Vec<_>, _>>().map_err(text)?, Some(metadata)).map_err(text)?;
    file.stage(|writer| writer.write_all(&bytes)).and_then(|staged| file.replace(staged)).map_err(text)
}

/// The metadata of the checkpoint at `path`, if there is one. Only the file's header is read.
pub(super) fn facts_at(path: &Path) -> Option<Facts> {
    let (mut file, mut len) = (File::open(path.is_file().then_some(path)?).ok()?, [0; 8]);
    file.read_exact(&mut len).ok()?;
    let header: Value = serde_json::from_reader(BufReader::new(file.take(u64::from_le_bytes(len)))).ok()?;
    let manifest: Manifest = serde_json::from_str(header["__metadata__"][KEY].as_str()?).ok()?;
    serde_json::from_str(&manifest.facts).ok()
}

/// Reads the whole file and verifies every checksum. Returns the format version, the metadata and the tensors.
pub(super) fn read(path: &Path) -> Result<(u64, Facts, Tensors), String> {
    let damaged = |cause: String| format!("it is damaged: {cause}");
    let (about, mut start) = (fs::metadata(path).map_err(text)?, [0; 9]);
    if !about.is_file() {
        return Err("it is a folder, a pipe or a device".to_owned());
    }
    // A large file of another kind is refused before it is read.
    let mut file = File::open(path).map_err(text)?;
    if file.read_exact(&mut start).is_err() || start[8] != b'{' {
        return Err("it is damaged, or is not a safetensors file".to_owned());
    }
    let bytes = fs::read(path).map_err(text)?;
    let unreadable = |cause| damaged(format!("it is cut short, or its header is wrong ({cause})"));
    let (_, header) = SafeTensors::read_metadata(&bytes).map_err(unreadable)?;
    let manifest = header.metadata().as_ref().and_then(|metadata| metadata.get(KEY));
    let manifest = manifest.ok_or("it has no manifest, so it is damaged, or another program wrote it")?;
    let manifest: Value = serde_json::from_str(manifest).map_err(|_| damaged("its manifest is not JSON".to_owned()))?;
    if let Some(version) = manifest["version"].as_u64().filter(|version| !(1..=VERSION).contains(version)) {
        return Err(format!(
            "its format has version {version}, and this release reads 1 to {VERSION}; use a later release"
        ));
    }
    let manifest = Manifest::deserialize(manifest).map_err(|cause| damaged(format!("in its manifest, {cause}")))?;
    let facts = serde_json::from_str(&manifest.facts)
        .ok()
        .filter(|_| crc32fast::hash(manifest.facts.as_bytes()) == manifest.crc32);
    let facts = facts.ok_or_else(|| damaged("its manifest does not match its checksum".to_owned()))?;

    let (all, mut tensors) = (SafeTensors::deserialize(&bytes).map_err(unreadable)?, Tensors::new());
    for (name, crc32) in manifest.tensors {
        let view = all.tensor(&name).map_err(|_| damaged(format!("`{name}` is missing")))?;
        let tensor = Stored { dtype: view.dtype(), shape: view.shape().to_vec(), bytes: view.data().to_vec() };
        if tensor.crc32() != crc32 {
            return Err(damaged(format!("`{name}` does not match its checksum")));
        }
        tensors.insert(name, tensor);
    }
    Ok((manifest.version, facts, tensors))
}
