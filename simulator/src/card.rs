//! The cards that can be simulated: their limits, their instructions and their tensor cores.

use std::fmt;
use std::str::FromStr;

/// A card that the simulator models. Cards of the same compute capability differ only in size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Card {
    /// Ampere, compute capability 8.0.
    A100,
    /// Ada, compute capability 8.9.
    Rtx4090,
    /// Hopper, compute capability 9.0.
    #[default]
    H100,
    /// Data-centre Blackwell, compute capability 10.0.
    B200,
    /// Consumer Blackwell, compute capability 12.0.
    Rtx5090,
}

/// A name that is no [`Card`]'s.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not a simulated card; choose a100, rtx4090, h100, b200 or rtx5090")]
pub struct UnknownCard(String);

/// What one SM holds, and how many there are.
pub(crate) struct Limits {
    pub sm_count: u32,
    pub block_shared_bytes: u32,
    pub sm_threads: u32,
    pub sm_blocks: u32,
    pub cluster_blocks: u32,
}

/// A group of instructions that only some cards have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Feature {
    /// fp8 conversions and `mma.sync`.
    Fp8,
    /// TMA, clusters, PDL and the rest of what Hopper brought and later cards keep.
    Hopper,
    Wgmma,
    /// The 4-bit and 6-bit conversions, cluster launch control and the rest of what both Blackwells have.
    Blackwell,
    /// `tcgen05`, CTA pairs and the rest of what only data-centre Blackwell has.
    Tcgen05,
    /// `mma.sync` with a `.kind`: block scales, and 4-bit and 6-bit inputs.
    ScaledMma,
}

/// A module's `.target`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Target {
    pub name: String,
    capability: (u32, u32),
    /// `a` for one architecture alone, and `f` for its family.
    suffix: Option<char>,
}

impl Target {
    pub fn named(name: &str) -> Option<Self> {
        let digits = name.strip_prefix("sm_")?;
        let suffix = digits.chars().next_back().filter(char::is_ascii_alphabetic);
        let number: u32 = digits.trim_end_matches(['a', 'f']).parse().ok()?;
        Some(Self { name: name.to_owned(), capability: (number / 10, number % 10), suffix })
    }

    /// The card that runs this target when none is named: an H100 if that can, and otherwise the target's own.
    pub fn usual_card(&self) -> Card {
        std::iter::once(Card::H100).chain(Card::ALL).find(|card| card.runs(self)).unwrap_or_default()
    }
}

impl Card {
    /// Every card, oldest first.
    pub const ALL: [Self; 5] = [Self::A100, Self::Rtx4090, Self::H100, Self::B200, Self::Rtx5090];

    /// The name that `FromStr` takes, such as `b200`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::A100 => "a100",
            Self::Rtx4090 => "rtx4090",
            Self::H100 => "h100",
            Self::B200 => "b200",
            Self::Rtx5090 => "rtx5090",
        }
    }

    /// Major and minor: (9, 0) for Hopper.
    pub const fn compute_capability(self) -> (u32, u32) {
        match self {
            Self::A100 => (8, 0),
            Self::Rtx4090 => (8, 9),
            Self::H100 => (9, 0),
            Self::B200 => (10, 0),
            Self::Rtx5090 => (12, 0),
        }
    }

    /// The most shared memory that one block may have.
    pub const fn shared_bytes(self) -> u32 {
        self.limits().block_shared_bytes
    }

    pub(crate) const fn limits(self) -> Limits {
        let (sm_count, shared_kib, sm_threads, sm_blocks, cluster_blocks) = match self {
            Self::A100 => (108, 163, 2048, 32, 1),
            Self::Rtx4090 => (128, 99, 1536, 24, 1),
            Self::H100 => (132, 227, 2048, 32, 16),
            Self::B200 => (148, 227, 2048, 32, 16),
            Self::Rtx5090 => (170, 99, 1536, 24, 8),
        };
        Limits { sm_count, block_shared_bytes: shared_kib << 10, sm_threads, sm_blocks, cluster_blocks }
    }

    pub(crate) fn has(self, feature: Feature) -> bool {
        match feature {
            Feature::Fp8 => self.compute_capability() >= (8, 9),
            Feature::Hopper => self.compute_capability() >= (9, 0),
            Feature::Wgmma => self == Self::H100,
            Feature::Blackwell => self.compute_capability() >= (10, 0),
            Feature::Tcgen05 => self == Self::B200,
            Feature::ScaledMma => self == Self::Rtx5090,
        }
    }

    /// Whether the driver compiles PTX for `target` on this card.
    pub(crate) fn runs(self, target: &Target) -> bool {
        let own = self.compute_capability();
        match target.suffix {
            Some('a') => own == target.capability,
            Some(_) => own.0 == target.capability.0 && own >= target.capability,
            None => own >= target.capability,
        }
    }
}

impl FromStr for Card {
    type Err = UnknownCard;

    fn from_str(name: &str) -> Result<Self, UnknownCard> {
        let found = Self::ALL.into_iter().find(|card| card.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| UnknownCard(name.to_owned()))
    }
}

impl fmt::Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::A100 => "A100",
            Self::Rtx4090 => "RTX 4090",
            Self::H100 => "H100",
            Self::B200 => "B200",
            Self::Rtx5090 => "RTX 5090",
        })
    }
}
