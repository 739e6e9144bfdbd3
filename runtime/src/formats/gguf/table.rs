//! Parses one GGUF file's header: its key-value metadata, and its list of tensors.
//!
//! Every count and length is checked against the file's size before it is used.

use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::path::Path;

use serde_json::{Map, Value};

use super::GgufTensor;
use super::types::Coding;

/// The limit on a model's tensors. With the longest names, a list of this many takes about 100 MB.
pub(super) const MAX_TENSORS: u64 = 1 << 18;
const MAX_NAME_BYTES: u64 = 256;
/// The format's own limits.
const MAX_KEY_BYTES: u64 = 65_535;
const MAX_AXES: u64 = 4;
const MAX_PARTS: u64 = 65_535;
const MAX_NESTING: u32 = 16;
/// The largest vocabularies, with their merges and types, have about a million values.
const MAX_METADATA_VALUES: u64 = 1 << 23;
const MAX_TEXT_BYTES: u64 = 64 << 20;
const USUAL_ALIGNMENT: u64 = 32;

const STRING: u64 = 8;
const ARRAY: u64 = 9;

type Result<T> = std::result::Result<T, String>;

/// A file's position among a model's shards.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub number: u64,
    pub count: u64,
    /// The number of tensors in all shards, if the file states it.
    pub tensors: Option<u64>,
}

pub(super) struct Table {
    pub part: Part,
    pub tensors: Vec<GgufTensor>,
}

struct Reader {
    file: BufReader<File>,
    len: u64,
    left: u64,
}

/// The size of a metadata value of type `kind`, which is neither a string nor an array.
fn scalar_bytes(kind: u64) -> Result<u64> {
    match kind {
        0 | 1 | 7 => Ok(1),
        2 | 3 => Ok(2),
        4..=6 => Ok(4),
        10..=12 => Ok(8),
        _ => Err(format!("a setting has the unknown type {kind}; it is damaged")),
    }
}

impl Reader {
    /// Checks that `count` items of at least `least_bytes` each fit in the rest of the file.
    fn expect(&self, count: u64, least_bytes: u64, what: &str) -> Result<()> {
        let (at, len) = (self.len - self.left, self.len);
        let fits = count.checked_mul(least_bytes).is_some_and(|bytes| bytes <= self.left);
        fits.then_some(())
            .ok_or_else(|| format!("at byte {at} of {len} it claims {count} {what}; it is truncated or damaged"))
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        let cut = || format!("it is truncated: it ends inside its header, after {} bytes", self.len);
        self.left = self.left.checked_sub(bytes.len() as u64).ok_or_else(cut)?;
        self.file.read_exact(bytes).map_err(|cause| cause.to_string())
    }

    fn integer(&mut self, bytes: u64) -> Result<u64> {
        let mut word = [0; 8];
        self.fill(&mut word[..bytes as usize]).map(|()| u64::from_le_bytes(word))
    }

    /// Reads a name, which is safe to print.
    fn text(&mut self, most_bytes: u64, what: &str) -> Result<String> {
        Ok(self.raw_text(most_bytes, what)?.replace(char::is_control, "\u{FFFD}"))
    }

    fn raw_text(&mut self, most_bytes: u64, what: &str) -> Result<String> {
        let len = self.integer(8)?;
        if len > most_bytes {
            return Err(format!("{what} claims to have {len} bytes, and the limit is {most_bytes}; it is damaged"));
        }
        let mut bytes = vec![0; len as usize];
        self.fill(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Reads a value. `room` counts down the values that may still be read.
    fn value(&mut self, kind: u64, room: &mut u64, nesting: u32) -> Result<Value> {
        *room = room.checked_sub(1).filter(|_| nesting <= MAX_NESTING).ok_or_else(|| {
            format!("its metadata has over {MAX_METADATA_VALUES} values, or nests over {MAX_NESTING} deep")
        })?;
        if kind == STRING {
            return self.raw_text(MAX_TEXT_BYTES, "a text").map(Value::from);
        } else if kind == ARRAY {
            let (kind, count) = (self.integer(4)?, self.integer(8)?);
            return (0..count).map(|_| self.value(kind, room, nesting + 1)).collect();
        }
        let (bits, unused) = (self.integer(scalar_bytes(kind)?)?, 64 - 8 * scalar_bytes(kind)?);
        Ok(match kind {
            1 | 3 | 5 | 11 => ((bits << unused) as i64 >> unused).into(),
            6 => f32::from_bits(bits as u32).into(),
            12 => f64::from_bits(bits).into(),
            7 => (bits != 0).into(),
            _ => bits.into(),
        })
    }

    fn skip(&mut self, count: u64, bytes: u64, what: &str) -> Result<()> {
        self.expect(count, bytes, what)?;
        self.left -= count * bytes;
        self.file.seek_relative((count * bytes) as i64).map_err(|cause| cause.to_string())
    }

    fn skip_values(&mut self, kind: u64, count: u64, nesting: u32) -> Result<()> {
        if nesting > MAX_NESTING {
            return Err(format!("its arrays nest over {MAX_NESTING} deep; it is damaged"));
        } else if !matches!(kind, STRING | ARRAY) {
            return self.skip(count, scalar_bytes(kind)?, "values");
        }
        self.expect(count, 8, "values")?;
        (0..count).try_for_each(|_| match kind {
            STRING => self.integer(8).and_then(|len| self.skip(len, 1, "bytes of text")),
            _ => {
                let (kind, count) = (self.integer(4)?, self.integer(8)?);
                self.skip_values(kind, count, nesting + 1)
            }
        })
    }

    /// Reads `count` metadata entries. Returns the file's position among the shards, and the alignment of its data.
    fn settings(&mut self, count: u64) -> Result<(Part, u64)> {
        const WANTED: [&str; 4] = ["split.no", "split.count", "split.tensors.count", "general.alignment"];
        let mut found = [None; WANTED.len()];
        self.expect(count, 13, "settings")?;
        for _ in 0..count {
            let (key, kind) = (self.text(MAX_KEY_BYTES, "a key")?, self.integer(4)?);
            match WANTED.iter().position(|wanted| *wanted == key) {
                Some(at) if matches!(kind, 0..=5 | 10 | 11) => found[at] = Some(self.integer(scalar_bytes(kind)?)?),
                Some(_) => return Err(format!("its `{key}` is no integer; it is damaged")),
                None => self.skip_values(kind, 1, 0)?,
            }
        }
        let [number, count, tensors, alignment] = found;
        // A file that was merged from shards has a `split.count` of 0.
        let (count, alignment) = (count.unwrap_or(1).max(1), alignment.unwrap_or(USUAL_ALIGNMENT));
        let (number, tensors) = if count > 1 { (number.unwrap_or(0), tensors) } else { (0, None) };
        if number >= count || count > MAX_PARTS {
            return Err(format!("it says that it is part {} of {count}; it is damaged", u128::from(number) + 1));
        } else if !alignment.is_power_of_two() {
            return Err(format!("its alignment is {alignment}, which is no power of two; it is damaged"));
        }
        Ok((Part { number, count, tensors }, alignment))
    }

    /// Reads one tensor's entry. The returned offset is relative to the data section, not yet to the file.
    fn tensor(&mut self, path: &Path) -> Result<GgufTensor> {
        let (name, axes) = (self.text(MAX_NAME_BYTES, "a tensor's name")?, self.integer(4)?);
        if axes > MAX_AXES {
            return Err(format!("`{name}` claims {axes} axes, and the limit is {MAX_AXES}; it is damaged"));
        }
        let mut sizes = (0..axes).map(|_| self.integer(8)).collect::<Result<Vec<_>>>()?;
        sizes.reverse();
        let (coding, offset) = (Coding(self.integer(4)? as u32), self.integer(8)?);
        let [values, bytes] = coding.block().unwrap_or([1, 0]);
        if !sizes.last().unwrap_or(&1).is_multiple_of(values) {
            return Err(format!(
                "`{name}` has shape {sizes:?}, but {} has blocks of {values}; it is damaged",
                coding.name()
            ));
        }
        let absurd = || format!("`{name}` claims the shape {sizes:?}, which no file can hold; it is damaged");
        let spanned = sizes.iter().try_fold(1i64, |all, &size| all.checked_mul(i64::try_from(size.max(1)).ok()?));
        let count = if sizes.contains(&0) { spanned.map(|_| 0) } else { spanned };
        let bytes = count.and_then(|count| (count as u64 / values).checked_mul(bytes)).ok_or_else(absurd)?;
        let shape = sizes.iter().map(|&size| size as usize).collect();
        Ok(GgufTensor { name, shape, coding, path: path.to_owned(), offset, bytes })
    }
}

/// Reads all of a file's metadata.
pub(super) fn metadata(path: &Path) -> Result<Map<String, Value>> {
    let ((mut reader, [_, settings]), mut room) = (Reader::open(path)?, MAX_METADATA_VALUES);
    let mut entry = || {
        let (key, kind) = (reader.text(MAX_KEY_BYTES, "a key")?, reader.integer(4)?);
        Ok((key, reader.value(kind, &mut room, 0)?))
    };
    (0..settings).map(|_| entry()).collect()
}

impl Reader {
    /// Returns a reader at the first setting, and the counts of tensors and settings.
    fn open(path: &Path) -> Result<(Self, [u64; 2])> {
        let metadata = fs::metadata(path).map_err(|cause| cause.to_string())?;
        if !metadata.is_file() {
            return Err("it is a folder, a pipe or a device".to_owned());
        }
        let (file, len) = (BufReader::new(File::open(path).map_err(|cause| cause.to_string())?), metadata.len());
        let mut reader = Reader { file, len, left: len };
        if reader.integer(4)?.to_le_bytes()[..4] != *b"GGUF" {
            return Err("it does not start as a GGUF file does".to_owned());
        }
        match reader.integer(4)? {
            2 | 3 => {}
            0x200_0000 | 0x300_0000 => return Err("it is big-endian; convert it with `gguf-convert-endian`".to_owned()),
            version => return Err(format!("it is of version {version} of GGUF, and only 2 and 3 are read")),
        }
        let counts = [reader.integer(8)?, reader.integer(8)?];
        Ok((reader, counts))
    }
}

impl Table {
    pub fn read(path: &Path) -> Result<Self> {
        let (mut reader, [count, settings]) = Reader::open(path)?;
        let len = reader.len;
        reader.expect(count, 24, "tensors")?;
        if count > MAX_TENSORS {
            return Err(format!("it lists {count} tensors, and the limit is {MAX_TENSORS}"));
        }
        let (part, alignment) = reader.settings(settings)?;
        let mut tensors = (0..count).map(|_| reader.tensor(path)).collect::<Result<Vec<_>>>()?;

        let (start, mut taken) = (u128::from(len - reader.left).next_multiple_of(alignment.into()), 0);
        tensors.sort_by_key(|tensor| (tensor.offset, tensor.bytes));
        for GgufTensor { name, offset, bytes, .. } in &mut tensors {
            let end = start + u128::from(*offset) + u128::from(*bytes);
            if end > len.into() {
                return Err(format!("`{name}` ends at byte {end}, and the file at {len}; it is truncated or damaged"));
            } else if !offset.is_multiple_of(alignment) || *offset < taken {
                return Err(format!("`{name}` is misaligned, or overlaps another tensor; it is damaged"));
            }
            (taken, *offset) = (*offset + *bytes, start as u64 + *offset);
        }
        Ok(Self { part, tensors })
    }
}
