//! The simulator's settings.

use tilewright_sim::Card;

use super::description::DeviceDescription;

/// The settings of a simulated GPU, by default an H100.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SimulatorOptions {
    pub(crate) card: Card,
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
        Self::of(Card::H100)
    }
}

impl SimulatorOptions {
    /// The default settings for `card`, which decides the instructions, the limits and the tensor cores' arithmetic.
    pub fn of(card: Card) -> Self {
        let unlimited = std::env::var_os("TILEWRIGHT_SIM_UNLIMITED").is_some_and(|value| value == "1");
        let DeviceDescription { sm_count, l2_bytes, .. } = DeviceDescription::of(card);
        Self {
            card,
            sm_count,
            l2_bytes,
            memory_bytes: 8 << 30,
            seed: 0,
            unlimited,
            checks: true,
            profile: false,
            step_limit: None,
        }
    }
    /// Sets the number of multiprocessors, at least 1. The default is the card's, 132 for an H100; with a few, small problems give
    /// each block several tiles.
    #[must_use]
    pub fn sm_count(self, sm_count: u32) -> Self {
        Self { sm_count: sm_count.max(1), ..self }
    }

    /// Sets the size of the L2 that launches are planned for; no cache is simulated. The default is the card's. With a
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
            name: if self.card == Card::H100 { "simulator".to_owned() } else { format!("simulated {}", self.card) },
            sm_count: self.sm_count,
            l2_bytes: self.l2_bytes,
            memory_bytes: self.memory_bytes,
            is_simulated: true,
            ..DeviceDescription::of(self.card)
        }
    }
}
