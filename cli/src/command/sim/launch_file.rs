//! The JSON file that describes a launch.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Map, Value};
use tilewright_sim::{ElementType, Launch, OobFill, Swizzle, TensorMap};

use crate::precision::own_name;
use crate::tensor_file::read_text;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `ptx`, `entry`, `grid`, `block` and `args`")]
struct Fields {
    ptx: PathBuf,
    entry: String,
    grid: Value,
    block: Value,
    cluster: Option<Value>,
    #[serde(default)]
    shared_bytes: u32,
    #[serde(default)]
    args: Vec<Map<String, Value>>,
    #[serde(rename = "about")]
    _about: Option<IgnoredAny>,
}

/// A launch, with its paths resolved against the file's folder.
pub struct LaunchFile {
    pub ptx: PathBuf,
    pub entry: String,
    pub launch: Launch,
    /// The number of warps in the whole grid.
    pub warps: u128,
    pub arguments: Vec<Argument>,
}

pub enum Argument {
    Bytes(Vec<u8>),
    /// The address of a buffer, or a tensor map of it.
    Buffer {
        path: PathBuf,
        expected: Option<PathBuf>,
        map: Option<MapFields>,
    },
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

impl LaunchFile {
    pub fn read(path: &Path) -> Result<Self> {
        let fields: Fields = serde_json::from_str(&read_text(path)?)?;
        let folder = path.parent().unwrap_or(Path::new(""));
        let (grid, block) = (extents("grid", &fields.grid)?, extents("block", &fields.block)?);
        let mut launch = Launch::new(grid, block).shared_bytes(fields.shared_bytes);
        if let Some(cluster) = &fields.cluster {
            launch = launch.cluster(extents("cluster", cluster)?);
        }
        let numbered = fields.args.into_iter().enumerate();
        let arguments = numbered.map(|(at, keys)| argument(keys, folder).with_context(|| format!("`args[{at}]`")));
        let arguments = arguments.collect::<Result<_>>()?;
        let volume = |extents: [u32; 3]| extents.map(u128::from).iter().product::<u128>();
        let warps = volume(grid).saturating_mul(volume(block).div_ceil(32));
        Ok(Self { ptx: folder.join(fields.ptx), entry: fields.entry, launch, warps, arguments })
    }
}

fn extents(key: &str, value: &Value) -> Result<[u32; 3]> {
    let sizes = Vec::deserialize(value).or_else(|_| u32::deserialize(value).map(|size| vec![size])).unwrap_or_default();
    ensure!((1..=3).contains(&sizes.len()), "`{key}` is {value}; it must be one to three whole numbers below 2^32");
    Ok(std::array::from_fn(|axis| sizes.get(axis).copied().unwrap_or(1)))
}

fn parse<T: DeserializeOwned>(key: &str, value: &Value) -> Result<T> {
    T::deserialize(value).with_context(|| format!("`{key}`"))
}

fn argument(mut keys: Map<String, Value>, folder: &Path) -> Result<Argument> {
    keys.remove("about");
    if let Some(name) = keys.remove("buffer") {
        let path = |key, name: Value| parse::<PathBuf>(key, &name).map(|name| folder.join(name));
        let expected = keys.remove("expect").map(|name| path("expect", name)).transpose()?;
        let map = keys.remove("tensor_map").map(|fields| parse("tensor_map", &fields)).transpose()?;
        if let Some(key) = keys.keys().next() {
            bail!("a buffer has no `{key}`; it may have `expect` and `tensor_map`");
        }
        return Ok(Argument::Buffer { path: path("buffer", name)?, expected, map });
    }
    let mut entries = keys.iter();
    let (Some((key, value)), None) = (entries.next(), entries.next()) else {
        bail!(r#"an argument is one buffer or one value, as in {{"buffer": "x.npy"}} or {{"u32": 7}}"#);
    };
    macro_rules! bytes_of {
        ($($ty:ident)*) => {
            match key.as_str() {
                $(stringify!($ty) => parse::<$ty>(key, value)?.to_le_bytes().to_vec(),)*
                "bytes" => parse(key, value)?,
                _ => bail!("`{key}` is not a kind of argument; use buffer, {}or bytes", concat!($(stringify!($ty), ", "),*)),
            }
        };
    }
    Ok(Argument::Bytes(bytes_of!(u8 u16 u32 u64 i8 i16 i32 i64 f32 f64)))
}

impl MapFields {
    pub fn encode(&self, address: u64) -> Result<[u8; 128]> {
        use ElementType::*;
        let elements = [U8, U16, U32, I32, U64, I64, F16, Bf16, Tf32, F32, F64];
        let names = elements.map(|element| format!("{element:?}").to_lowercase());
        let Some(element) = names.iter().position(|name| *name == own_name(&self.element)).map(|at| elements[at])
        else {
            bail!("`{}` is not a tensor map's element type; use one of {}", self.element, names.join(", "));
        };
        let swizzle = match self.swizzle {
            0 => Swizzle::None,
            32 => Swizzle::Bytes32,
            64 => Swizzle::Bytes64,
            128 => Swizzle::Bytes128,
            other => bail!("`swizzle` is {other}; it must be 0, 32, 64 or 128"),
        };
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
        Ok(map.swizzle(swizzle).oob_fill(if self.nan_fill { OobFill::Nan } else { OobFill::Zero }).encode()?)
    }
}
