//! The settings of each recipe.

use super::{Recipe, Role};
use crate::DType;
use crate::error::{Error, Result};

/// With a larger margin, e4m3's largest value divided by 2^margin is not a normal `f32`.
const MAX_MARGIN: u32 = 126;
const MAX_HISTORY: usize = 1 << 24;

/// The 8-bit types of a layer's tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fp8Format {
    /// e4m3 for all.
    E4m3,
    /// e4m3 for inputs and weights, and e5m2 for gradients.
    Hybrid,
}

/// Which amax a delayed scale is computed from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AmaxRule {
    /// The largest in the history.
    Max,
    /// The last step's amax.
    MostRecent,
}

crate::settings! {
    /// The settings of [`Recipe::Delayed`].
    DelayedScaling {
        /// The fp8 types. Hybrid by default.
        format: Fp8Format = Fp8Format::Hybrid,
        /// The scale is divided by 2 to this power. 0 by default.
        margin: u32 = 0,
        /// The number of steps in the amax history, this one included. 1024 by default.
        history_len: usize = 1024,
        /// Which amax of the history gives the scale. The largest by default.
        amax_rule: AmaxRule = AmaxRule::Max,
    }

    /// The settings of [`Recipe::Current`].
    CurrentScaling {
        /// The fp8 types. Hybrid by default.
        format: Fp8Format = Fp8Format::Hybrid,
        /// The lower bound that the amax is clamped to. 0 by default.
        epsilon: f32 = 0.0,
        /// Whether the scale is rounded down to a power of two. Off by default.
        power_of_two: bool = false,
    }

    /// The settings of [`Recipe::Block`].
    BlockScaling {
        /// The fp8 types. e4m3 by default.
        format: Fp8Format = Fp8Format::E4m3,
        /// The lower bound that a block's amax is clamped to. 0 by default.
        epsilon: f32 = 0.0,
        /// Whether scales are rounded down to powers of two. On by default.
        power_of_two: bool = true,
        /// The one role whose blocks are 128x128, and not 1x128. The weight by default.
        squares: Option<Role> = Some(Role::Weight),
    }

    /// The settings of [`Recipe::Mxfp8`].
    Mxfp8Scaling {
        /// The fp8 types. e4m3 by default.
        format: Fp8Format = Fp8Format::E4m3,
    }

    /// The settings of [`Recipe::Nvfp4`].
    Nvfp4Scaling {
        /// Whether the columnwise copies of inputs and gradients get the Hadamard transform. On by default.
        hadamard: bool = true,
        /// Whether gradients are rounded stochastically. On by default.
        stochastic_rounding: bool = true,
        /// Whether a weight's blocks are 16x16, and not 1x16. On by default.
        square_weights: bool = true,
        /// The RNG seed for stochastic rounding. Quantisers with one seed draw the same sequence. 0 by default.
        seed: u64 = 0,
    }
}

macro_rules! recipes_from {
    ($($name:ident => $variant:ident,)*) => {$(
        impl From<$name> for Recipe {
            fn from(settings: $name) -> Self {
                Self::$variant(settings)
            }
        }
    )*};
}

recipes_from! {
    DelayedScaling => Delayed,
    CurrentScaling => Current,
    BlockScaling => Block,
    Mxfp8Scaling => Mxfp8,
    Nvfp4Scaling => Nvfp4,
}

impl Recipe {
    /// Refuses settings that are out of range.
    #[doc(hidden)]
    pub fn check(self) -> Result<()> {
        let reason = match self {
            Self::Delayed(DelayedScaling { margin, .. }) if margin > MAX_MARGIN => {
                format!("its margin is {margin}, and must be at most {MAX_MARGIN}")
            }
            Self::Delayed(DelayedScaling { history_len, .. }) if !(1..=MAX_HISTORY).contains(&history_len) => {
                format!("its history_len is {history_len}, and must be from 1 to {MAX_HISTORY}")
            }
            Self::Current(CurrentScaling { epsilon, .. }) | Self::Block(BlockScaling { epsilon, .. })
                if !(0.0..f32::INFINITY).contains(&epsilon) =>
            {
                format!("its epsilon is {epsilon}, and must be finite and at least 0")
            }
            _ => return Ok(()),
        };
        Err(Error::BadRecipe { recipe: self.name(), reason })
    }

    /// What an fp8 tensor's or block's amax is scaled to.
    pub(super) fn goal(self, role: Role) -> f32 {
        let largest = if self.dtype(role) == DType::E5M2 { 57_344.0 } else { 448.0 };
        let margin = if let Self::Delayed(settings) = self { settings.margin } else { 0 };
        largest / (1u128 << margin) as f32
    }

    /// Whether the recipe has a scale for a whole tensor or group.
    pub(super) fn has_tensor_scale(self) -> bool {
        matches!(self, Self::Delayed(_) | Self::Current(_) | Self::Nvfp4(_))
    }

    /// Whether a tensor in `role` has square (2D) scale blocks.
    pub(super) fn has_squares(self, role: Role) -> bool {
        match self {
            Self::Block(settings) => settings.squares == Some(role),
            Self::Nvfp4(settings) => settings.square_weights && role == Role::Weight,
            _ => false,
        }
    }

    /// Whether a tensor's columnwise copy gets the Hadamard transform.
    pub(super) fn transforms(self, role: Role) -> bool {
        matches!(self, Self::Nvfp4(settings) if settings.hadamard && role != Role::Weight)
    }
}
