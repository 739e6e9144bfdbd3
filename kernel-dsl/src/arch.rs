//! The instruction sets that kernels are compiled for.

use core::fmt;

/// The instruction set that a kernel is compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Arch {
    /// Every GPU from Ampere on.
    Sm80,
    /// Hopper alone (H100, H200).
    Sm90a,
    /// Ada (RTX 4090, L40S), whose `mma.sync` takes fp8. Later GPUs could run its code, but are not given it.
    Sm89,
    /// Data-centre Blackwell (B200).
    Sm100a,
    /// Consumer Blackwell (RTX 5090).
    Sm120a,
}

impl Arch {
    /// The architecture that ptxas knows by `name`.
    pub fn named(name: &str) -> Option<Self> {
        [Self::Sm80, Self::Sm89, Self::Sm90a, Self::Sm100a, Self::Sm120a].into_iter().find(|arch| arch.name() == name)
    }

    /// The name that ptxas knows.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Sm80 => "sm_80",
            Self::Sm89 => "sm_89",
            Self::Sm90a => "sm_90a",
            Self::Sm100a => "sm_100a",
            Self::Sm120a => "sm_120a",
        }
    }

    /// The PTX version that rustc writes: the first with all the tensor-core instructions that the DSL uses.
    ///
    /// CUDA 12.0's drivers read 8.0, and at that version LLVM works around the bugs of their ptxas.
    pub const fn ptx_version(self) -> &'static str {
        match self {
            Self::Sm80 | Self::Sm90a => "8.0",
            Self::Sm89 => "8.4",
            Self::Sm100a | Self::Sm120a => "8.7",
        }
    }

    /// Whether a GPU of this compute capability runs code for this architecture.
    pub const fn runs_on(self, (major, minor): (u32, u32)) -> bool {
        match self {
            Self::Sm80 => major >= 8,
            Self::Sm89 => major == 8 && minor == 9,
            Self::Sm90a => major == 9 && minor == 0,
            Self::Sm100a => major == 10 && minor == 0,
            Self::Sm120a => major == 12 && minor == 0,
        }
    }

    /// Whether it has TMA, and with that clusters, PDL and `setmaxnreg`.
    #[inline(always)]
    pub const fn has_tma(self) -> bool {
        matches!(self, Self::Sm90a | Self::Sm100a | Self::Sm120a)
    }

    /// Whether Tilewright's code for it has run only on the simulator, so that a real GPU must verify it before use.
    pub const fn needs_verification(self) -> bool {
        matches!(self, Self::Sm89 | Self::Sm100a | Self::Sm120a)
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
