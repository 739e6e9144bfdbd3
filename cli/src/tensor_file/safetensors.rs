//! `.safetensors`: a length, a JSON table of tensors, and their elements. Only the table is read here.

use std::io::{Read, Write};

use anyhow::{Context, Result, anyhow, bail, ensure};
use safetensors::tensor::{Dtype, Metadata, TensorInfo};
use tilewright::{DType, Tensor};

use super::{Encoding, Header};

/// The format's own limit.
const MOST_HEADER_BYTES: u64 = 100_000_000;
const FLOATS: [(Dtype, DType); 6] = [
    (Dtype::F64, DType::F64),
    (Dtype::F32, DType::F32),
    (Dtype::F16, DType::F16),
    (Dtype::BF16, DType::BF16),
    (Dtype::F8_E4M3, DType::E4M3),
    (Dtype::F8_E5M2, DType::E5M2),
];

pub fn read_header(mut file: impl Read, file_bytes: u64, name: Option<&str>) -> Result<Header> {
    let mut length = [0; 8];
    file.read_exact(&mut length)?;
    let (table_bytes, rest) = (u64::from_le_bytes(length), file_bytes.saturating_sub(8));
    ensure!(
        table_bytes <= rest.min(MOST_HEADER_BYTES),
        "its header claims to be {table_bytes} bytes long, in a file of {file_bytes}; it is truncated or damaged"
    );
    let mut text = vec![0; table_bytes as usize];
    file.read_exact(&mut text)?;
    let table: Metadata = serde_json::from_slice(&text).context("its header is damaged")?;
    let (claimed, present) = (table.data_len() as u64, rest - table_bytes);
    ensure!(
        claimed == present,
        "its header lists {claimed} bytes of tensors, but {present} follow it; it is {}",
        if claimed > present { "truncated or damaged" } else { "damaged" }
    );

    let mut names = table.offset_keys();
    names.sort();
    let info = match (name, &names[..]) {
        (_, []) => bail!("it holds no tensors"),
        (None, [only]) => table.info(only).context("its one tensor is missing")?,
        (None, _) => bail!("it holds {} tensors, so name one as FILE:NAME; they are {}", names.len(), names.join(", ")),
        (Some(name), _) => {
            table.info(name).ok_or_else(|| anyhow!("it has no tensor named `{name}`; it holds {}", names.join(", ")))?
        }
    };
    let float = FLOATS.iter().find(|(dtype, _)| *dtype == info.dtype);
    let encoding = match (float, info.dtype) {
        (Some(&(_, dtype)), _) => Encoding::Float(dtype),
        (_, Dtype::I8 | Dtype::I16 | Dtype::I32 | Dtype::I64) => Encoding::Signed(info.dtype.bitsize() / 8),
        (_, Dtype::U8 | Dtype::U16 | Dtype::U32 | Dtype::U64) => Encoding::Unsigned(info.dtype.bitsize() / 8),
        (_, Dtype::BOOL) => Encoding::Bool,
        (_, other) => bail!("the tensor holds {other}; convert it to F32, F16, BF16, F8_E4M3 or F8_E5M2"),
    };
    let offset = 8 + table_bytes + info.data_offsets.0 as u64;
    Ok(Header { encoding, big_endian: false, column_major: false, shape: info.shape.clone(), offset })
}

pub fn write(file: &mut impl Write, name: &str, tensor: &Tensor) -> Result<()> {
    let float = FLOATS.iter().find(|(_, dtype)| *dtype == tensor.dtype());
    let (dtype, bytes) = (float.context("only floats are written")?.0, tensor.to_bytes()?);
    let info = TensorInfo { dtype, shape: tensor.shape().to_vec(), data_offsets: (0, bytes.len()) };
    let mut table = serde_json::to_vec(&Metadata::new(None, vec![(name.to_owned(), info)])?)?;
    // Readers that map the file need its elements aligned.
    table.resize(table.len().next_multiple_of(8), b' ');
    let length = (table.len() as u64).to_le_bytes();
    Ok([&length[..], &table, &bytes].into_iter().try_for_each(|part| file.write_all(part))?)
}
