//! Cards that can be described without being present, from their data sheets.

use super::description::DeviceDescription;

impl DeviceDescription {
    /// An H200 SXM5: an H100 with more and faster memory.
    pub fn h200() -> Self {
        Self {
            name: "NVIDIA H200".to_owned(),
            l2_bytes: 60 << 20,
            memory_bytes: 141 << 30,
            memory_gb_per_s: 4814,
            ..Self::h100()
        }
    }

    /// An A100 SXM4 of 80 GB.
    pub fn a100() -> Self {
        Self {
            name: "NVIDIA A100-SXM4-80GB".to_owned(),
            compute_capability: (8, 0),
            sm_count: 108,
            l2_bytes: 40 << 20,
            shared_bytes_per_block: 166_912,
            memory_gb_per_s: 2039,
            ..Self::h100()
        }
    }

    /// A GeForce RTX 3090.
    pub fn rtx3090() -> Self {
        Self {
            name: "NVIDIA GeForce RTX 3090".to_owned(),
            compute_capability: (8, 6),
            sm_count: 82,
            l2_bytes: 6 << 20,
            shared_bytes_per_block: 101_376,
            memory_bytes: 24 << 30,
            memory_gb_per_s: 936,
            ..Self::h100()
        }
    }
}
