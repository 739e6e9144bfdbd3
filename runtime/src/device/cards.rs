//! Cards that can be described without being present, from their data sheets.

use tilewright_sim::Card;

use super::description::DeviceDescription;

impl DeviceDescription {
    /// The real card that the simulator models as `card`.
    pub fn of(card: Card) -> Self {
        match card {
            Card::A100 => Self::a100(),
            Card::Rtx4090 => Self::rtx4090(),
            Card::B200 => Self::b200(),
            Card::Rtx5090 => Self::rtx5090(),
            _ => Self::h100(),
        }
    }

    /// A B200 SXM.
    pub fn b200() -> Self {
        Self {
            name: "NVIDIA B200".to_owned(),
            compute_capability: (10, 0),
            sm_count: 148,
            l2_bytes: 126 << 20,
            memory_bytes: 180 << 30,
            memory_gb_per_s: 7700,
            ..Self::h100()
        }
    }

    /// A GeForce RTX 4090.
    pub fn rtx4090() -> Self {
        Self {
            name: "NVIDIA GeForce RTX 4090".to_owned(),
            compute_capability: (8, 9),
            sm_count: 128,
            l2_bytes: 72 << 20,
            memory_gb_per_s: 1008,
            ..Self::rtx3090()
        }
    }

    /// A GeForce RTX 5090.
    pub fn rtx5090() -> Self {
        Self {
            name: "NVIDIA GeForce RTX 5090".to_owned(),
            compute_capability: (12, 0),
            sm_count: 170,
            l2_bytes: 96 << 20,
            memory_bytes: 32 << 30,
            memory_gb_per_s: 1792,
            ..Self::rtx3090()
        }
    }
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
