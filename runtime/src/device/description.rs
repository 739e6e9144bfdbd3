//! A device's properties, and the simulator's settings.

use crate::Arch;

/// The properties of a device that decide which kernel suits it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct DeviceDescription {
    /// The card's name, or `simulator`.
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

    /// Whether the device runs kernels compiled for `arch`.
    pub fn runs(&self, arch: Arch) -> bool {
        arch.runs_on(self.compute_capability)
    }
}

/// The settings of a simulated Hopper GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SimulatorOptions {
    pub(crate) sm_count: u32,
    pub(crate) l2_bytes: u64,
    pub(crate) memory_bytes: u64,
    pub(crate) seed: u64,
    pub(crate) unlimited: bool,
    pub(crate) checks: bool,
    pub(crate) profile: bool,
    pub(crate) step_limit: Option<u64>,
}

impl Default for SimulatorOptions {
    fn default() -> Self {
        let unlimited = std::env::var_os("TILEWRIGHT_SIM_UNLIMITED").is_some_and(|value| value == "1");
        Self {
            sm_count: DeviceDescription::h100().sm_count,
            l2_bytes: DeviceDescription::h100().l2_bytes,
            memory_bytes: 8 << 30,
            seed: 0,
            unlimited,
            checks: true,
            profile: false,
            step_limit: None,
        }
    }
}

impl SimulatorOptions {
    /// Sets the number of multiprocessors, at least 1. The default is an H100's 132; with a few, small problems give
    /// each block several tiles.
    #[must_use]
    pub fn sm_count(self, sm_count: u32) -> Self {
        Self { sm_count: sm_count.max(1), ..self }
    }

    /// Sets the size of the L2 that launches are planned for; no cache is simulated. The default is an H100's 50 MiB. With a
    /// few KiB, small problems are rasterised and paced as large ones are.
    #[must_use]
    pub fn l2_bytes(self, l2_bytes: u64) -> Self {
        Self { l2_bytes, ..self }
    }

    /// Sets the size of global memory. The default is 8 GiB; only what is allocated takes host memory.
    #[must_use]
    pub fn memory_bytes(self, memory_bytes: u64) -> Self {
        Self { memory_bytes, ..self }
    }

    /// Seeds the order in which warps are scheduled. Seed 0, the default, is round-robin.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Accepts problems that take over a minute to simulate. The default is whether `TILEWRIGHT_SIM_UNLIMITED` is 1.
    #[must_use]
    pub fn unlimited(self, unlimited: bool) -> Self {
        Self { unlimited, ..self }
    }

    /// Sets whether the checker looks for races, missing fences and uses of unwritten memory. It does by default.
    #[must_use]
    pub fn checks(self, checks: bool) -> Self {
        Self { checks, ..self }
    }

    /// Sets whether each launch's [`Summary`](crate::Summary) has the counters of each source line. By default it does not.
    #[must_use]
    pub fn profile(self, profile: bool) -> Self {
        Self { profile, ..self }
    }

    /// Sets how many warp instructions a launch may run. The default is two billion, or no limit if
    /// [`unlimited`](Self::unlimited).
    #[must_use]
    pub fn step_limit(self, step_limit: u64) -> Self {
        Self { step_limit: Some(step_limit), ..self }
    }

    pub(crate) fn description(&self) -> DeviceDescription {
        DeviceDescription {
            name: "simulator".to_owned(),
            sm_count: self.sm_count,
            l2_bytes: self.l2_bytes,
            memory_bytes: self.memory_bytes,
            is_simulated: true,
            ..DeviceDescription::h100()
        }
    }
}
