//! The JSON file that describes a launch.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};
use tilewright_sim::{Allowance, Launch};

use super::argument::Argument;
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
    cooperative: bool,
    #[serde(default)]
    allow: Vec<String>,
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
    pub allowances: Vec<Allowance>,
}

impl LaunchFile {
    pub fn read(path: &Path) -> Result<Self> {
        let fields: Fields = serde_json::from_str(&read_text(path)?)?;
        let folder = path.parent().unwrap_or(Path::new(""));
        let (grid, block) = (extents("grid", &fields.grid)?, extents("block", &fields.block)?);
        let mut launch = Launch::new(grid, block).shared_bytes(fields.shared_bytes).cooperative(fields.cooperative);
        if let Some(cluster) = &fields.cluster {
            launch = launch.cluster(extents("cluster", cluster)?);
        }
        let numbered = fields.args.into_iter().enumerate();
        let arguments =
            numbered.map(|(at, keys)| Argument::parse(keys, folder).with_context(|| format!("`args[{at}]`")));
        let arguments = arguments.collect::<Result<_>>()?;
        let volume = |extents: [u32; 3]| extents.map(u128::from).iter().product::<u128>();
        let warps = volume(grid).saturating_mul(volume(block).div_ceil(32));
        let allowances = fields.allow.iter().map(|text| text.parse()).collect::<Result<_, _>>()?;
        Ok(Self { ptx: folder.join(fields.ptx), entry: fields.entry, launch, warps, arguments, allowances })
    }
}

fn extents(key: &str, value: &Value) -> Result<[u32; 3]> {
    let sizes = Vec::deserialize(value).or_else(|_| u32::deserialize(value).map(|size| vec![size])).unwrap_or_default();
    ensure!((1..=3).contains(&sizes.len()), "`{key}` is {value}; it must be one to three whole numbers below 2^32");
    Ok(std::array::from_fn(|axis| sizes.get(axis).copied().unwrap_or(1)))
}
