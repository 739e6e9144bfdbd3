//! Reading tensors from GGUF files, the format of llama.cpp.
//!
//! ```no_run
//! use tilewright::{Device, QuantizedWeights, gguf::Gguf};
//!
//! let model = Gguf::open("llama-00001-of-00002.gguf")?;
//! let weights = QuantizedWeights::upload(&Device::best()?, &model.tensor("blk.0.ffn_up.weight")?.blocks()?)?;
//! # Ok::<(), tilewright::Error>(())
//! ```

mod table;
mod types;

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use self::table::{Part, Table};
use self::types::Coding;
use crate::error::{Error, Result};
use crate::formats::weight_blocks::WeightBlocks;
use crate::{DType, WeightFormat};

/// The list of a model's tensors. Their data stays in the files until it is asked for.
#[derive(Clone, Debug)]
pub struct Gguf {
    path: PathBuf,
    /// The shard that has the model's metadata.
    first: PathBuf,
    tensors: Vec<GgufTensor>,
}

/// A tensor of a GGUF model. Its data has been checked to lie within its file.
#[derive(Clone, Debug)]
pub struct GgufTensor {
    name: String,
    shape: Vec<usize>,
    coding: Coding,
    path: PathBuf,
    /// The data's offset from the start of the file. Its length, `bytes`, is 0 if the type is unknown.
    offset: u64,
    bytes: u64,
}

fn refusal(path: &Path, reason: impl ToString) -> Error {
    Error::BadFile { path: path.to_owned(), reason: reason.to_string() }
}

/// The path that llama.cpp gives to shard `number`, counted from 0, of the model that has the shard `path`.
fn sibling(path: &Path, own: Part, number: u64) -> Result<PathBuf> {
    let ending = |number: u64| format!("-{:05}-of-{:05}.gguf", number + 1, own.count);
    match path.file_name().and_then(|name| name.to_str()?.strip_suffix(&ending(own.number))) {
        Some(stem) => Ok(path.with_file_name(format!("{stem}{}", ending(number)))),
        None => {
            let (number, Part { count, .. }, ending) = (own.number + 1, own, ending(own.number));
            Err(refusal(
                path,
                format!(
                    "it is part {number} of {count}, so its name must end in `{ending}` for the others to be found"
                ),
            ))
        }
    }
}

impl Gguf {
    /// Reads and checks the header of a version 2 or 3 file. For a sharded model, name any shard; all must be present.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let read = |path: &Path| Table::read(path).map_err(|reason| refusal(path, reason));
        let Table { part, mut tensors } = read(path)?;
        for number in (0..part.count).filter(|&number| number != part.number) {
            let other = sibling(path, part, number)?;
            if !other.exists() {
                return Err(refusal(
                    path,
                    format!("it is one of {} parts, and {} is missing", part.count, other.display()),
                ));
            }
            let table = read(&other)?;
            if (table.part.number, table.part.count) != (number, part.count) {
                let Part { number, count, .. } = table.part;
                return Err(refusal(
                    &other,
                    format!("it says that it is part {} of {count}, against its name", number + 1),
                ));
            } else if tensors.len() + table.tensors.len() > table::MAX_TENSORS as usize {
                return Err(refusal(
                    path,
                    format!("its parts list over {} tensors, which is the limit", table::MAX_TENSORS),
                ));
            }
            tensors.extend(table.tensors);
        }
        tensors.sort_by(|a, b| a.name.cmp(&b.name));
        if let Some(pair) = tensors.windows(2).find(|pair| pair[0].name == pair[1].name) {
            return Err(refusal(path, format!("two tensors are named `{}`; it is damaged", pair[0].name)));
        } else if let Some(claimed) = part.tensors.filter(|&claimed| claimed != tensors.len() as u64) {
            return Err(refusal(
                path,
                format!("its parts hold {} tensors, and it says that they hold {claimed}", tensors.len()),
            ));
        }
        let first = if part.number == 0 { path.to_owned() } else { sibling(path, part, 0)? };
        Ok(Self { path: path.to_owned(), first, tensors })
    }

    /// Reads the key-value metadata, which has the model's sizes and its tokenizer.
    pub fn metadata(&self) -> Result<serde_json::Map<String, serde_json::Value>> {
        table::metadata(&self.first).map_err(|reason| refusal(&self.first, reason))
    }

    /// The tensors of all shards, sorted by name.
    pub fn tensors(&self) -> &[GgufTensor] {
        &self.tensors
    }

    /// The tensor called `name`. The error for a missing one lists similar names.
    pub fn tensor(&self, name: &str) -> Result<&GgufTensor> {
        let found = self.tensors.binary_search_by(|tensor| tensor.name.as_str().cmp(name));
        found.map(|at| &self.tensors[at]).map_err(|near| {
            let others: Vec<_> =
                self.tensors.iter().skip(near.saturating_sub(4)).take(8).map(GgufTensor::name).collect();
            let reason =
                format!("it has no tensor named `{name}`; among its {} are {}", self.tensors.len(), others.join(", "));
            refusal(&self.path, if others.is_empty() { "it holds no tensors" } else { &reason })
        })
    }
}

impl GgufTensor {
    /// The tensor's name, such as `blk.0.ffn_up.weight`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The shape, contiguous axis last as in NumPy: \[N, K\] for a linear layer's weight. The file lists it reversed.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// ggml's name for the tensor's type, such as `Q4_K`.
    pub fn type_name(&self) -> String {
        self.coding.name()
    }

    /// The tensor's quantised format, if it is one that Tilewright's GEMMs accept.
    pub fn format(&self) -> Option<WeightFormat> {
        self.coding.format()
    }

    /// The tensor's element type, if it is unquantised and [`DType`] has that type.
    pub fn dtype(&self) -> Option<DType> {
        self.coding.dtype()
    }

    /// The size of the tensor's data, or 0 if its type is unknown.
    pub fn file_bytes(&self) -> u64 {
        self.bytes
    }

    /// The file that holds the tensor, and the byte offset of its data in that file.
    pub fn location(&self) -> (&Path, u64) {
        (&self.path, self.offset)
    }

    /// Reads the raw data, as for [a format of your own](tilewright_dsl::weight_format). A type of unknown size is an error.
    pub fn bytes(&self) -> Result<Vec<u8>> {
        self.check_type(self.coding.block().is_some())?;
        let mut bytes = Vec::new();
        let no_memory = |_| Error::OutOfHostMemory { requested_bytes: self.bytes.into() };
        bytes.try_reserve_exact(self.bytes.try_into().unwrap_or(usize::MAX)).map_err(no_memory)?;
        let mut read = || {
            let mut file = File::open(&self.path)?;
            file.seek(SeekFrom::Start(self.offset))?;
            file.take(self.bytes).read_to_end(&mut bytes)
        };
        if read().map_err(|cause| refusal(&self.path, cause))? as u64 != self.bytes {
            return Err(refusal(&self.path, "it has been cut short since it was opened"));
        }
        Ok(bytes)
    }

    /// Reads a quantised matrix or batch.
    pub fn blocks(&self) -> Result<WeightBlocks> {
        self.check_type(self.format().is_some())?;
        WeightBlocks::new(self.format().expect("it was checked"), &self.shape, self.bytes()?)
    }

    fn check_type(&self, is_wanted: bool) -> Result<()> {
        let (name, found) = (&self.name, self.type_name());
        let known = WeightFormat::ALL.map(|format| format.name().to_uppercase()).join(", ");
        let reason = format!(
            "`{name}` is {found}, and of quantised types only {known} are read; `llama-quantize` makes a model in those, as in Q4_K_M"
        );
        if is_wanted { Ok(()) } else { Err(refusal(&self.path, reason)) }
    }
}
