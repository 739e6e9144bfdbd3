//! A device's properties.

use tilewright_sim::Card;

use crate::Arch;

/// The properties of a device that decide which kernel suits it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct DeviceDescription {
    /// The card's name; or `simulator` for a simulated H100, and such as `simulated B200` for another card.
    pub name: String,
    /// Major and minor: (9, 0) for Hopper.
    pub compute_capability: (u32, u32),
    /// The number of multiprocessors.
    pub sm_count: u32,
    /// The size of the L2 cache.
    pub l2_bytes: u64,
    /// The most shared memory that one block can have.
    pub shared_bytes_per_block: u32,
    /// The size of global memory.
    pub memory_bytes: u64,
    /// The nominal bandwidth of global memory.
    pub memory_gb_per_s: u32,
    /// Whether kernels run on the CPU, so that their times mean nothing.
    pub is_simulated: bool,
    /// The newest CUDA version that the driver supports, if there is a driver.
    pub driver_version: Option<(u32, u32)>,
    /// The CUDA device ordinal, if this describes a GPU that is present.
    pub ordinal: Option<usize>,
}

impl DeviceDescription {
    /// An H100 SXM5. Change its fields to describe another card.
    pub fn h100() -> Self {
        Self {
            name: "NVIDIA H100 80GB HBM3".to_owned(),
            compute_capability: (9, 0),
            sm_count: 132,
            l2_bytes: 50 << 20,
            shared_bytes_per_block: 232_448,
            memory_bytes: 80 << 30,
            memory_gb_per_s: 3352,
            is_simulated: false,
            driver_version: None,
            ordinal: None,
        }
    }

    /// The card that the simulator models this device as, if this describes a simulator.
    pub fn simulated_card(&self) -> Option<Card> {
        Card::ALL.into_iter().find(|card| self.is_simulated && card.compute_capability() == self.compute_capability)
    }

    /// Whether the device runs kernels compiled for `arch`.
    pub fn runs(&self, arch: Arch) -> bool {
        arch.runs_on(self.compute_capability)
    }
}
