//! The text files that lie beside tensors: indexes, launch files and PTX.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};

const MAX_TEXT_BYTES: u64 = 256 << 20;

/// Reads UTF-8, with or without the byte-order mark that some editors add.
pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_TEXT_BYTES, "it is larger than {} MiB", MAX_TEXT_BYTES >> 20);
    ensure!(!matches!(bytes[..], [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]), "it is UTF-16; save it as UTF-8");
    Ok(String::from_utf8_lossy(bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&bytes)).into_owned())
}
