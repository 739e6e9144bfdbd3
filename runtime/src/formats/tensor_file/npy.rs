//! NumPy's `.npy`: a magic string, a Python dictionary, and the elements.

use std::io::{Read, Write};

use anyhow::{Context, Result, bail, ensure};
use py_literal::Value;
use tilewright_dsl::DType;

use super::encoding::Encoding;
use super::header::Header;
use crate::device::Tensor;
use crate::rounding;

pub const MAGIC: &[u8] = b"\x93NUMPY";
/// A plain array's header is about a hundred bytes, and NumPy itself refuses one of over 10,000.
const MAX_HEADER_BYTES: u64 = 1 << 16;

pub fn read_header(file: impl Read, file_bytes: u64) -> Result<Header> {
    Ok(read(file, file_bytes, false)?.0)
}

/// As [`read_header`], but also accepts the opaque types in which NumPy saves bf16 and fp8, as unsigned integers.
/// Returns the header and NumPy's `descr` string.
pub fn read_opaque_header(file: impl Read, file_bytes: u64) -> Result<(Header, String)> {
    read(file, file_bytes, true)
}

fn read(mut file: impl Read, file_bytes: u64, is_opaque: bool) -> Result<(Header, String)> {
    let mut take = |bytes: u64| {
        let mut buffer = vec![0; bytes as usize];
        file.read_exact(&mut buffer).map(|()| buffer).ok().context("it is truncated: it ends within its header")
    };
    ensure!(take(MAGIC.len() as u64)? == MAGIC, "it is no .npy file");
    let length_bytes = match take(2)?[..] {
        [1, 0] => 2,
        [2 | 3, 0] => 4,
        ref version => bail!("it is .npy version {}.{}, and only 1.0 to 3.0 are known", version[0], version[1]),
    };
    let text_bytes = rounding::word(&take(length_bytes)?);
    ensure!(text_bytes <= MAX_HEADER_BYTES, "its header claims to be {text_bytes} bytes long, which no matrix's is");
    let (header, descr) =
        parse(&String::from_utf8_lossy(&take(text_bytes)?), 8 + length_bytes + text_bytes, is_opaque)?;

    let Header { encoding, shape, offset, .. } = &header;
    let claimed = shape.iter().fold(encoding.bytes() as u128, |bytes, &size| bytes.saturating_mul(size as u128));
    let present = file_bytes.saturating_sub(*offset);
    ensure!(
        claimed == present.into(),
        "its header says {shape:?} of {encoding}, which is {claimed} bytes, but {present} follow it; {}",
        if claimed > present.into() { "it is truncated or damaged" } else { "it is damaged, or holds several arrays" }
    );
    Ok((header, descr))
}

fn parse(text: &str, offset: u64, is_opaque: bool) -> Result<(Header, String)> {
    ensure!(!text.contains('['), "it holds records; save a plain array of numbers");
    // The parser's time is exponential in the depth of brackets, and a plain array has two pairs. Python 2 wrote `3L`.
    let is_flat = text.matches(['(', '{']).count() <= 2;
    let value = is_flat.then(|| text.replace("L,", ",").replace("L)", ")").trim().parse::<Value>().ok()).flatten();
    let entries = value.as_ref().and_then(Value::as_dict).context("its header is damaged: it is no dictionary")?;
    let entry =
        |name: &str| entries.iter().find(|(key, _)| key.as_string().is_some_and(|key| key == name)).map(|it| &it.1);
    let damaged = |name: &str| format!("its header is damaged: it has no valid `{name}`");

    let descr = entry("descr").and_then(Value::as_string).with_context(|| damaged("descr"))?;
    let column_major = entry("fortran_order").and_then(Value::as_boolean).with_context(|| damaged("fortran_order"))?;
    let size = |size: &Value| usize::try_from(size.as_integer()?).ok();
    let shape = entry("shape").and_then(Value::as_tuple).and_then(|sizes| sizes.iter().map(size).collect());
    let encoding = match descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(descr) {
        "f2" => Encoding::Float(DType::F16),
        "f4" => Encoding::Float(DType::F32),
        "f8" => Encoding::Float(DType::F64),
        code @ ("i1" | "i2" | "i4" | "i8") => Encoding::Signed(code[1..].parse()?),
        code @ ("u1" | "u2" | "u4" | "u8") => Encoding::Unsigned(code[1..].parse()?),
        "b1" => Encoding::Bool,
        "f12" | "f16" => bail!("it holds long doubles, whose format depends on the machine; save it as float64"),
        code @ ("V1" | "V2" | "f1") if is_opaque => Encoding::Unsigned(code[1..].parse()?),
        "V1" | "V2" | "f1" => bail!("it holds `{descr}`, as .npy cannot name bf16 or fp8; save it as .safetensors"),
        _ => bail!("it holds `{descr}`, which is no real number type; save it as floats or integers"),
    };
    let big_endian = descr.starts_with('>');
    let shape = shape.with_context(|| damaged("shape"))?;
    Ok((Header { encoding, big_endian, column_major, shape, offset }, descr.clone()))
}

/// The `.npy` header of a row-major array, which is everything before its elements.
pub fn header(descr: &str, shape: &[usize]) -> Result<Vec<u8>> {
    let shape: String = shape.iter().map(|size| format!("{size}, ")).collect();
    let text = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({shape}), }}");
    // The data starts at a multiple of 64 bytes, after the 10 before the text and the newline that ends it.
    let width = (text.len() + 11).next_multiple_of(64) - 11;
    let length = u16::try_from(width + 1).context("it has too many axes")?;
    Ok([MAGIC, &[1, 0], &length.to_le_bytes(), format!("{text:width$}\n").as_bytes()].concat())
}

/// Writes `tensor` as `.npy`. Every type other than `f16` and `f32` is converted to `f32`.
pub fn write(file: &mut impl Write, tensor: &Tensor) -> Result<()> {
    let dtype = tensor.dtype();
    file.write_all(&header(if dtype == DType::F16 { "<f2" } else { "<f4" }, tensor.shape())?)?;
    let bytes = tensor.to_bytes()?;
    if matches!(dtype, DType::F16 | DType::F32) {
        return Ok(file.write_all(&bytes)?);
    }
    let mut values = bytes.chunks_exact(dtype.bytes()).map(|bytes| rounding::widen(dtype, rounding::word(bytes)));
    Ok(values.try_for_each(|value| file.write_all(&(value as f32).to_le_bytes()))?)
}
