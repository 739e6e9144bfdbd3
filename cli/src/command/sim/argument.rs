//! One item of a launch file's `args`, and the bytes that it becomes.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tilewright::DType;
use tilewright_sim::{Gpu, OobFill, Swizzle, TensorMap};

use super::buffers::{Buffers, Request, Source};
use super::comparison::Tolerance;
use crate::precision::own_name;

const TENSOR_MAP_ALIGNMENT: usize = 64;
/// No kernel's parameters are larger.
const MAX_STRUCT_BYTES: usize = 32_764;

pub enum Argument {
    Bytes {
        bytes: Vec<u8>,
        alignment: usize,
    },
    /// An address in a buffer, or a tensor map that starts there.
    Buffer {
        request: Request,
        byte_offset: u64,
        map: Option<Box<MapFields>>,
    },
    Struct(Vec<Member>),
}

pub struct Member {
    offset: Option<usize>,
    value: Argument,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MapFields {
    #[serde(rename = "type")]
    element: String,
    dims: Vec<u64>,
    #[serde(default)]
    strides: Vec<u64>,
    #[serde(rename = "box")]
    box_dims: Vec<u32>,
    element_strides: Option<Vec<u32>>,
    corners: Option<Vec<[i32; 2]>>,
    #[serde(default)]
    swizzle: u32,
    #[serde(default)]
    nan_fill: bool,
}

type Keys = Map<String, Value>;

fn parse<T: DeserializeOwned>(key: &str, value: &Value) -> Result<T> {
    T::deserialize(value).with_context(|| format!("`{key}`"))
}

fn take<T: DeserializeOwned>(keys: &mut Keys, key: &str) -> Result<Option<T>> {
    keys.remove(key).map(|value| parse(key, &value)).transpose()
}

fn dtype(name: String) -> Result<DType> {
    use DType::*;
    let known = [F64, F32, F16, BF16, E4M3, E5M2, U8, U16, U32, U64, I8, I16, I32, I64];
    let found = known.into_iter().find(|dtype| dtype.name() == own_name(&name));
    found.with_context(|| format!("`type` is `{name}`; use one of {}", known.map(DType::name).join(", ")))
}

fn buffer(path: PathBuf, mut keys: Keys, folder: &Path) -> Result<Argument> {
    let dtype = take(&mut keys, "type")?.map(dtype).transpose()?;
    let is_zeroed = take(&mut keys, "zero")?;
    let blank = |dtype, shape| Source::Blank { dtype, shape, is_zeroed: is_zeroed == Some(true) };
    let source = match (take(&mut keys, "shape")?, take(&mut keys, "bytes")?, dtype) {
        (None, None, _) if is_zeroed.is_some() => bail!("`zero` is for a buffer that is given by `shape` or `bytes`"),
        (None, None, _) => Source::File { dtype },
        (Some(shape), None, Some(dtype)) => blank(dtype, shape),
        (None, Some(bytes), None) => blank(DType::U8, vec![bytes]),
        _ => bail!("give a buffer's size either as `shape` with `type`, or as `bytes` alone"),
    };
    let expected = take::<PathBuf>(&mut keys, "expect")?.map(|name| folder.join(name));
    let tolerance = Tolerance::new(take(&mut keys, "atol")?, take(&mut keys, "rtol")?)?;
    ensure!(expected.is_some() || tolerance.is_none(), "`atol` and `rtol` need an `expect` to compare with");
    let byte_offset = take(&mut keys, "byte_offset")?.unwrap_or(0);
    let map = take(&mut keys, "tensor_map")?;
    if let Some(key) = keys.keys().next() {
        let known = "expect, atol, rtol, shape, type, bytes, zero, byte_offset and tensor_map";
        bail!("a buffer has no `{key}`; it may have {known}");
    }
    Ok(Argument::Buffer { request: Request { path, source, expected, tolerance }, byte_offset, map })
}

impl Argument {
    pub fn parse(mut keys: Keys, folder: &Path) -> Result<Self> {
        keys.remove("about");
        if let Some(name) = take::<PathBuf>(&mut keys, "buffer")? {
            return buffer(folder.join(name), keys, folder);
        }
        let mut entries = keys.iter();
        let (Some((key, value)), None) = (entries.next(), entries.next()) else {
            bail!(r#"an argument is one buffer or one value, as in {{"buffer": "x.npy"}} or {{"u32": 7}}"#);
        };
        let member =
            |mut keys| anyhow::Ok(Member { offset: take(&mut keys, "offset")?, value: Self::parse(keys, folder)? });
        let members = || {
            let numbered = parse::<Vec<Keys>>(key, value)?.into_iter().enumerate();
            numbered.map(|(at, keys)| member(keys).with_context(|| format!("`struct[{at}]`"))).collect::<Result<_>>()
        };
        macro_rules! one_of {
            ($($ty:ident)*) => {
                match key.as_str() {
                    $(stringify!($ty) => {
                        Self::Bytes { bytes: parse::<$ty>(key, value)?.to_le_bytes().into(), alignment: size_of::<$ty>() }
                    })*
                    "bytes" => Self::Bytes { bytes: parse(key, value)?, alignment: 1 },
                    "struct" => Self::Struct(members()?),
                    _ => {
                        let numbers = concat!($(stringify!($ty), ", "),*);
                        bail!("`{key}` is not a kind of argument; use buffer, {numbers}bytes or struct")
                    }
                }
            };
        }
        Ok(one_of!(u8 u16 u32 u64 i8 i16 i32 i64 f32 f64))
    }

    fn alignment(&self) -> usize {
        match self {
            Self::Bytes { alignment, .. } => *alignment,
            Self::Buffer { map: Some(_), .. } => TENSOR_MAP_ALIGNMENT,
            Self::Buffer { map: None, .. } => size_of::<u64>(),
            Self::Struct(members) => members.iter().map(|member| member.value.alignment()).max().unwrap_or(1),
        }
    }

    /// Uploads the argument's buffers, and returns its bytes. A struct is padded with zeros to `size`.
    pub fn encode(&self, size: Option<usize>, buffers: &mut Buffers, gpu: &mut Gpu) -> Result<Vec<u8>> {
        match self {
            Self::Bytes { bytes, .. } => Ok(bytes.clone()),
            Self::Buffer { request, byte_offset, map } => {
                let (start, bytes) = buffers.upload(gpu, request)?;
                ensure!(*byte_offset <= bytes, "`byte_offset` is {byte_offset}, and the buffer has {bytes} bytes");
                let address = start + byte_offset;
                map.as_ref().map_or(Ok(address.to_le_bytes().to_vec()), |map| map.encode(address).map(Vec::from))
            }
            Self::Struct(members) => {
                let mut bytes = Vec::new();
                for (at, member) in members.iter().enumerate() {
                    member.append(&mut bytes, buffers, gpu).with_context(|| format!("`struct[{at}]`"))?;
                }
                let size = size.unwrap_or(bytes.len().next_multiple_of(self.alignment()));
                ensure!(bytes.len() <= size, "the struct has {} bytes, and its parameter only {size}", bytes.len());
                bytes.resize(size, 0);
                Ok(bytes)
            }
        }
    }
}

impl Member {
    fn append(&self, bytes: &mut Vec<u8>, buffers: &mut Buffers, gpu: &mut Gpu) -> Result<()> {
        let end = bytes.len();
        let offset = self.offset.unwrap_or(end.next_multiple_of(self.value.alignment()));
        ensure!(offset >= end, "`offset` is {offset}, but the members before it end at {end}");
        ensure!(offset <= MAX_STRUCT_BYTES, "it is at offset {offset}; parameters end at {MAX_STRUCT_BYTES} bytes");
        bytes.resize(offset, 0);
        bytes.extend(self.value.encode(None, buffers, gpu)?);
        Ok(())
    }
}

impl MapFields {
    fn encode(&self, address: u64) -> Result<[u8; 128]> {
        let element = own_name(&self.element).parse()?;
        let mut map = match (&self.corners, &self.box_dims[..]) {
            (None, box_dims) => TensorMap::new(element, address, &self.dims, &self.strides, box_dims),
            (Some(corners), &[channels, pixels]) => {
                TensorMap::im2col(element, address, &self.dims, &self.strides, corners, channels, pixels)
            }
            (Some(_), _) => bail!("with `corners`, `box` is two numbers: the channels and the pixels"),
        };
        if let Some(steps) = &self.element_strides {
            map = map.element_strides(steps);
        }
        let fill = if self.nan_fill { OobFill::Nan } else { OobFill::Zero };
        Ok(map.swizzle(Swizzle::of_bytes(self.swizzle)?).oob_fill(fill).encode()?)
    }
}
