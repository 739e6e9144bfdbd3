//! A file of timings: a line of JSON that describes the card, and then one for each GEMM.

use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tilewright::DeviceDescription;

use crate::subject::Subject;

/// What the cost model knows of a Hopper card.
#[derive(Serialize, Deserialize)]
pub struct Card {
    pub name: String,
    sm_count: u32,
    l2_bytes: u64,
    memory_gb_per_s: u32,
}

impl Card {
    pub fn of(device: &DeviceDescription) -> Self {
        let DeviceDescription { sm_count, l2_bytes, memory_gb_per_s, .. } = *device;
        Self { name: device.name.clone(), sm_count, l2_bytes, memory_gb_per_s }
    }

    pub fn description(&self) -> DeviceDescription {
        let mut device = DeviceDescription::h100();
        device.name.clone_from(&self.name);
        device.sm_count = self.sm_count;
        device.l2_bytes = self.l2_bytes;
        device.memory_gb_per_s = self.memory_gb_per_s;
        device
    }
}

/// A candidate's variant, whether it swaps the operands, its K-splits, and its median microseconds.
#[derive(Serialize, Deserialize)]
pub struct Sample(pub String, pub bool, pub u32, pub f32);

/// The timed candidates of one GEMM, whose replays were interleaved.
#[derive(Serialize, Deserialize)]
pub struct Record {
    #[serde(flatten)]
    pub subject: Subject,
    /// The time of cuBLASLt's fastest algorithm, if it was timed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer_us: Option<f32>,
    pub samples: Vec<Sample>,
}

pub fn read(path: &Path) -> Result<(Card, Vec<Record>)> {
    let text = std::fs::read_to_string(path)?;
    let mut values = serde_json::Deserializer::from_str(&text);
    let card = Card::deserialize(&mut values).context("its first line must describe the card")?;
    Ok((card, values.into_iter().collect::<Result<_, _>>()?))
}
