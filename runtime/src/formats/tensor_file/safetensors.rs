//! `.safetensors`: a length, a JSON table of tensors, and their elements.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use anyhow::{Context, Result, bail, ensure};
use safetensors::Dtype;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tilewright_dsl::DType;

use super::encoding::Encoding;
use super::header::Header;
use crate::device::Tensor;

pub const METADATA: &str = "__metadata__";
/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;
/// The size of the widest element. Readers that memory-map the file need its elements aligned.
const ALIGNMENT: usize = 8;
const FLOATS: [(Dtype, DType); 6] = [
    (Dtype::F64, DType::F64),
    (Dtype::F32, DType::F32),
    (Dtype::F16, DType::F16),
    (Dtype::BF16, DType::BF16),
    (Dtype::F8_E4M3, DType::E4M3),
    (Dtype::F8_E5M2, DType::E5M2),
];

/// The type stays text, and other keys are kept, so that a tensor of a newer kind survives a rewrite.
#[derive(Deserialize, Serialize)]
struct Entry {
    dtype: String,
    shape: Vec<usize>,
    data_offsets: [u64; 2],
    #[serde(flatten)]
    others: Map<String, Value>,
}

impl Entry {
    fn dtype(&self) -> Option<Dtype> {
        Dtype::deserialize(json!(self.dtype)).ok()
    }

    fn bytes(&self) -> u64 {
        self.data_offsets[1] - self.data_offsets[0]
    }
}

/// A file's table of tensors, which have been checked to cover its data section exactly.
#[derive(Default, Deserialize)]
pub struct Table {
    #[serde(rename = "__metadata__")]
    metadata: Option<Value>,
    #[serde(flatten)]
    entries: BTreeMap<String, Entry>,
    #[serde(skip)]
    data_start: u64,
}

impl Table {
    pub fn read(mut file: &File) -> Result<Self> {
        let (mut length, file_bytes) = ([0; 8], file.metadata()?.len());
        file.read_exact(&mut length)?;
        let (table_bytes, rest) = (u64::from_le_bytes(length), file_bytes.saturating_sub(8));
        ensure!(
            table_bytes <= rest,
            "its header claims to be {table_bytes} bytes long, in a file of {file_bytes}; it is truncated or damaged"
        );
        check_length(table_bytes)?;
        let mut text = vec![0; table_bytes as usize];
        file.read_exact(&mut text)?;
        let table: Self = serde_json::from_slice(&text).context("its header is damaged")?;
        let (claimed, present) = (table.data_bytes().context("its header is damaged")?, rest - table_bytes);
        ensure!(
            claimed == present,
            "its header lists {claimed} bytes of tensors, but {present} follow it; it is {}",
            if claimed > present { "truncated or damaged" } else { "damaged" }
        );
        Ok(Self { data_start: 8 + table_bytes, ..table })
    }

    fn in_file_order(&self) -> Vec<(&String, &Entry)> {
        let mut entries: Vec<_> = self.entries.iter().collect();
        entries.sort_by_key(|(_, entry)| entry.data_offsets);
        entries
    }

    /// Checks that the tensors follow each other, and that each has the bytes of its shape.
    fn data_bytes(&self) -> Result<u64> {
        self.in_file_order().into_iter().try_fold(0, |next, (name, entry)| {
            let (Entry { dtype, shape, .. }, [start, end]) = (entry, entry.data_offsets);
            ensure!(start == next && end >= start, "`{name}` has the bytes {start}..{end}, where {next} comes next");
            let count = shape.iter().fold(1, |count: u128, &size| count.saturating_mul(size as u128));
            let fits = |known: Dtype| count.saturating_mul(known.bitsize() as u128) == 8 * u128::from(entry.bytes());
            ensure!(entry.dtype().is_none_or(fits), "`{name}` is {shape:?} of {dtype}, in {} bytes", entry.bytes());
            Ok(end)
        })
    }

    pub fn names(&self) -> Vec<&str> {
        self.entries.keys().map(String::as_str).collect()
    }

    /// The header of the tensor `name`, which must be one of [`names`](Self::names).
    pub fn header(&self, name: &str) -> Result<Header> {
        let entry = &self.entries[name];
        let float = FLOATS.iter().find(|(dtype, _)| Some(*dtype) == entry.dtype());
        let encoding = match (float, entry.dtype()) {
            (Some(&(_, dtype)), _) => Encoding::Float(dtype),
            (_, Some(it @ (Dtype::I8 | Dtype::I16 | Dtype::I32 | Dtype::I64))) => Encoding::Signed(it.bitsize() / 8),
            (_, Some(it @ (Dtype::U8 | Dtype::U16 | Dtype::U32 | Dtype::U64))) => Encoding::Unsigned(it.bitsize() / 8),
            (_, Some(Dtype::BOOL)) => Encoding::Bool,
            _ => bail!("the tensor holds {}; convert it to F32, F16, BF16, F8_E4M3 or F8_E5M2", entry.dtype),
        };
        let offset = self.data_start + entry.data_offsets[0];
        Ok(Header { encoding, big_endian: false, column_major: false, shape: entry.shape.clone(), offset })
    }
}

fn check_length(table_bytes: u64) -> Result<()> {
    ensure!(table_bytes <= MAX_HEADER_BYTES, "its header has {table_bytes} bytes; the limit is {MAX_HEADER_BYTES}");
    Ok(())
}

/// Writes `tensor` under `name`, with the metadata and all the other tensors of `old`.
pub fn write(out: &mut impl Write, old: Option<&File>, name: &str, tensor: &Tensor) -> Result<()> {
    let mut table = old.map(Table::read).transpose()?.unwrap_or_default();
    let float = FLOATS.iter().find(|(_, dtype)| *dtype == tensor.dtype());
    let (dtype, bytes) = (float.context("only floats are written")?.0.to_string(), tensor.to_bytes()?);
    let entry =
        Entry { dtype, shape: tensor.shape().into(), data_offsets: [0, bytes.len() as u64], others: Map::new() };
    table.entries.insert(name.to_owned(), entry);

    // Lengths with more factors of two come first. That aligns every element, whatever its type, and leaves no gaps.
    let mut order = table.in_file_order();
    order.sort_by_key(|(_, entry)| Reverse(entry.bytes().trailing_zeros().min(ALIGNMENT.ilog2())));
    let (mut listed, mut end) = (Map::new(), 0);
    listed.extend(table.metadata.clone().map(|metadata| (METADATA.to_owned(), metadata)));
    for &(name, entry) in &order {
        let mut moved = json!(entry);
        moved["data_offsets"] = json!([end, end + entry.bytes()]);
        end += entry.bytes();
        listed.insert(name.clone(), moved);
    }
    let mut text = serde_json::to_vec(&listed)?;
    text.resize(text.len().next_multiple_of(ALIGNMENT), b' ');
    check_length(text.len() as u64)?;
    out.write_all(&(text.len() as u64).to_le_bytes())?;
    out.write_all(&text)?;

    for (own, entry) in order {
        let Some(mut old) = old.filter(|_| own != name) else {
            out.write_all(&bytes)?;
            continue;
        };
        old.seek(SeekFrom::Start(table.data_start + entry.data_offsets[0]))?;
        ensure!(io::copy(&mut old.take(entry.bytes()), out)? == entry.bytes(), "it was cut short while it was copied");
    }
    Ok(())
}
