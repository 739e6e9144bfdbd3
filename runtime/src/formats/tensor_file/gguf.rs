//! Presents a tensor of a `.gguf` model as an `Array`.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail};
use tilewright_dsl::DType;

use super::array::{Array, Storage};
use super::encoding::Encoding;
use super::header::Header;
use crate::formats::gguf::Gguf;

/// The tensor called `name`, or the only tensor if no name is given, from whichever shard holds it.
pub fn array(model: &Gguf, path: &Path, name: Option<&str>) -> Result<Array> {
    let tensor = match (name, model.tensors()) {
        (None, [only]) => only,
        (None, all @ [first, _, ..]) => {
            bail!("{} holds {} tensors, so name one, as in FILE:{}", path.display(), all.len(), first.name())
        }
        (name, _) => model.tensor(name.unwrap_or_default())?,
    };
    let encoding = match (tensor.format(), tensor.dtype(), &tensor.type_name()[..]) {
        (Some(format), ..) => Encoding::Blocks(format),
        (_, Some(dtype @ (DType::I32 | DType::I64)), _) => Encoding::Signed(dtype.bytes()),
        (_, Some(dtype), _) => Encoding::Float(dtype),
        (.., "I8") => Encoding::Signed(1),
        (.., "I16") => Encoding::Signed(2),
        _ => return Err(tensor.blocks().expect_err("it has no format").into()),
    };
    let (part, offset) = tensor.location();
    let file = File::open(part).with_context(|| format!("cannot read {}", part.display()))?;
    let header = Header { encoding, big_endian: false, column_major: false, shape: tensor.shape().to_vec(), offset };
    Ok(Array { header, file, storage: Storage::Gguf(tensor.clone()) })
}
