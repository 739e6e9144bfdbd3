//! A `config.json`, as Python and editors save it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::families;
use crate::model::Model;

/// The limit on a config's size: far above any real config, and far below a file of weights given by mistake.
const MAX_BYTES: u64 = 16 << 20;
/// Python writes these, though JSON has no such numbers.
const NOT_FINITE: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

/// Reads a `config.json`, or the one in a folder. `model_type` overrides the architecture that the file names.
pub fn from_config(path: &Path, model_type: Option<&str>) -> Result<Model> {
    let path = if path.is_dir() { &path.join("config.json") } else { path };
    let model = read(path).and_then(|config| from_json(config, model_type));
    model.with_context(|| format!("cannot read a model from {}", path.display()))
}

/// As [`from_config`], for a config that has been read.
pub fn from_json(config: Value, model_type: Option<&str>) -> Result<Model> {
    let Value::Object(config) = config else { bail!("it is JSON, but not an object of keys as a config.json is") };
    families::read(&config, model_type)
}

fn read(path: &Path) -> Result<Value> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it is over 16 MiB, which no config is; give the model's config.json");
    let text = decode(&bytes).context("it is not text in UTF-8 or UTF-16; give the model's config.json")?;
    ensure!(!text.trim().is_empty(), "it is empty");
    serde_json::from_str(&quote_not_finite(text.trim_start_matches('\u{feff}'))).context("it is not JSON")
}

fn decode(bytes: &[u8]) -> Option<String> {
    let unit = match bytes {
        [0xFF, 0xFE, ..] | [_, 0, ..] => u16::from_le_bytes,
        [0xFE, 0xFF, ..] | [0, _, ..] => u16::from_be_bytes,
        // Keys are ASCII, so a path or a label in another encoding does no harm.
        _ => return Some(String::from_utf8_lossy(bytes).into_owned()),
    };
    String::from_utf16(&bytes.as_chunks().0.iter().map(|&pair| unit(pair)).collect::<Vec<_>>()).ok()
}

fn quote_not_finite(mut rest: &str) -> String {
    let (mut quoted, mut in_string, mut is_escaped) = (String::new(), false, false);
    while let Some(next) = rest.chars().next() {
        if let Some(word) = NOT_FINITE.iter().find(|&word| !in_string && rest.starts_with(word)) {
            quoted.extend(["\"", word, "\""]);
            rest = &rest[word.len()..];
            continue;
        }
        in_string ^= next == '"' && !is_escaped;
        is_escaped = next == '\\' && !is_escaped;
        quoted.push(next);
        rest = &rest[next.len_utf8()..];
    }
    quoted
}
