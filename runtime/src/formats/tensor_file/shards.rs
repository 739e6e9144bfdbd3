//! A model in several `.safetensors` files, as Hugging Face keeps it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::container::{Container, cannot_read};
use super::names::{choose, has_extension};
use super::text::read_text;

const INDEX_SUFFIX: &str = ".safetensors.index.json";
/// The index and the file that Transformers loads by default, which are preferred if a folder has several.
const USUAL_INDEX: &str = "model.safetensors.index.json";
const USUAL_FILE: &str = "model.safetensors";

#[derive(Deserialize)]
#[serde(expecting = "an object with a `weight_map`")]
struct Index {
    weight_map: BTreeMap<String, PathBuf>,
}

/// A sharded model: for each tensor name, the files that hold such a tensor.
pub struct Shards {
    files: BTreeMap<String, Vec<PathBuf>>,
    /// Whether `files` came from an index, so that no shard can have been missed.
    pub is_indexed: bool,
}

fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(Path::new(""))
}

/// The sorted files in `folder` that end in `suffix`. Hidden files, such as macOS's `._NAME`, are skipped.
fn files_ending(folder: &Path, suffix: &str) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder.join(".")).with_context(|| cannot_read(folder))? {
        let name = entry.with_context(|| cannot_read(folder))?.file_name();
        if name.to_str().is_some_and(|name| name.ends_with(suffix) && !name.starts_with('.')) {
            files.push(folder.join(name));
        }
    }
    files.sort();
    Ok(files)
}

fn list(files: &[PathBuf]) -> String {
    files.iter().map(|file| file.display().to_string()).collect::<Vec<_>>().join(", ")
}

/// All the shards of a set that is named as in `model-00001-of-00004.safetensors`.
fn numbered_with(shard: &Path) -> Option<impl Iterator<Item = PathBuf>> {
    let (head, count) = shard.file_name()?.to_str()?.strip_suffix(".safetensors")?.rsplit_once("-of-")?;
    let (stem, own) = head.rsplit_once('-')?;
    let (digits, last) = (own.len(), own.parse::<u32>().and(count.parse::<u32>()).ok()?);
    let path = move |number: u32| shard.with_file_name(format!("{stem}-{number:0digits$}-of-{count}.safetensors"));
    // Some sets count from 0.
    Some(path(0).exists().then(|| path(0)).into_iter().chain((1..=last).map(path)))
}

impl Shards {
    /// Opens a model's folder or its JSON index. Returns `None` for any other path.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        if path.is_dir() {
            return Self::of_folder(path).map(Some);
        }
        has_extension(path, "json").then(|| Self::of_index(path)).transpose()
    }

    /// The model that has the tensor `name` in the file `shard`, if an index or a numbered file name reveals one.
    pub fn around(shard: &Path, name: &str) -> Result<Option<Self>> {
        for index in files_ending(folder_of(shard), INDEX_SUFFIX)? {
            let model = Self::of_index(&index)?;
            if model.files.get(name).is_some_and(|files| files[0] == shard) {
                return Ok(Some(model));
            }
        }
        numbered_with(shard).map(Self::of_files).transpose()
    }

    fn of_folder(folder: &Path) -> Result<Self> {
        let (indexes, usual) = (files_ending(folder, INDEX_SUFFIX)?, folder.join(USUAL_INDEX));
        match &indexes[..] {
            [] => {}
            [only] => return Self::of_index(only),
            _ if indexes.contains(&usual) => return Self::of_index(&usual),
            _ => bail!("{}: it has several indexes, so name one of {}", cannot_read(folder), list(&indexes)),
        }
        let files = files_ending(folder, ".safetensors")?;
        ensure!(!files.is_empty(), "{}: it is a folder with no .safetensors file; name a file", cannot_read(folder));
        Self::of_files(files.into_iter())
    }

    fn of_index(path: &Path) -> Result<Self> {
        let parse = |text: String| serde_json::from_str(&text).context("it is no index of shards");
        let Index { weight_map } = read_text(path).and_then(parse).with_context(|| cannot_read(path))?;
        let files = weight_map.into_iter().map(|(name, file)| (name, vec![folder_of(path).join(file)]));
        Ok(Self { files: files.collect(), is_indexed: true })
    }

    fn of_files(paths: impl Iterator<Item = PathBuf>) -> Result<Self> {
        let mut files = BTreeMap::<_, Vec<_>>::new();
        for path in paths {
            for name in Container::open(&path)?.names() {
                files.entry(name.to_owned()).or_default().push(path.clone());
            }
        }
        Ok(Self { files, is_indexed: false })
    }

    pub fn holds(&self, name: &str) -> bool {
        self.files.contains_key(name)
    }

    /// The name of the wanted or only tensor, and its file.
    pub fn find(&self, wanted: Option<&str>) -> Result<(&str, &Path)> {
        let name = choose(&self.files.keys().map(String::as_str).collect::<Vec<_>>(), wanted)?;
        let files = &self.files[name];
        let file = files.iter().find(|file| files.len() == 1 || file.ends_with(USUAL_FILE));
        Ok((name, file.with_context(|| format!("`{name}` is in several files, so name one of {}", list(files)))?))
    }
}
