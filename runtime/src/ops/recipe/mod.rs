//! Low-precision recipes: how a tensor becomes 8-bit or 4-bit values and the scales that restore them.
//!
//! The rules and defaults are Transformer Engine's. A [`Quantizer`] applies a [`Recipe`] to one tensor of a layer, and
//! keeps its state on the device. It makes a [`Scaled`] copy of the tensor, of its transpose, or of both.
//!
//! ```
//! use tilewright::recipe::{Copies, Quantizer, Role};
//!
//! let device = tilewright::Device::best()?;
//! let x = device.upload(&[1.0f32, 2.0, 3.0, 480.0], [2, 2])?;
//! let quantized = Quantizer::new(&device, "mxfp8".parse()?, Role::Input)?.quantize(&x, Copies::Both)?;
//! assert_eq!(quantized.columnwise().unwrap().to_f64()?, [1.0, 3.0, 2.0, 480.0]);
//! # Ok::<(), tilewright::Error>(())
//! ```

mod cast;
mod factors;
mod kernels;
mod prelude;
mod product;
mod quantized;
mod quantizer;
mod row_groups;
mod scaled;
mod settings;
mod widen;

use std::fmt;
use std::str::FromStr;

#[doc(hidden)]
pub use self::factors::{Factors, Route};
pub(crate) use self::kernels::quantizing_kernels;
#[doc(hidden)]
pub use self::prelude::Prelude;
pub use self::product::{ScaledGemm, ScaledPlan};
pub use self::quantized::{Copies, Quantized};
pub use self::quantizer::Quantizer;
#[doc(hidden)]
pub use self::quantizer::ledger::Ledger;
pub use self::row_groups::RowGroups;
pub use self::scaled::{Scaled, Scales};
pub use self::settings::{
    AmaxRule, BlockScaling, CurrentScaling, DelayedScaling, Fp8Format, Mxfp8Scaling, Nvfp4Scaling,
};
use crate::device::DeviceDescription;
use crate::error::{Error, Result};
use crate::ops::gemm::has_variant;
pub use crate::ops::pass::Pass;
use crate::{Accumulation, DType, ScaleBlock};

/// A way to scale and round the tensors of a linear layer. Its name parses to the default settings.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Recipe {
    /// `delayed`: fp8, with one scale from the amaxes of earlier steps.
    Delayed(DelayedScaling),
    /// `current`: fp8, with one scale from the tensor's own amax.
    Current(CurrentScaling),
    /// `block`: fp8, with a scale for each 1x128 or 128x128 block.
    Block(BlockScaling),
    /// `mxfp8`: fp8, with a power-of-two scale for every 32 values.
    Mxfp8(Mxfp8Scaling),
    /// `nvfp4`: fp4, with an e4m3 scale for every 16 values and an `f32` one for the tensor.
    Nvfp4(Nvfp4Scaling),
}

/// What a tensor is to its layer. It decides the format, the blocks and the rounding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// The layer's input, x.
    Input,
    /// The layer's weight, W.
    Weight,
    /// The gradient of the layer's output, dy.
    Gradient,
}

impl Recipe {
    /// Every recipe, with its default settings.
    pub const ALL: [Self; 5] = [
        Self::Delayed(DelayedScaling::new()),
        Self::Current(CurrentScaling::new()),
        Self::Block(BlockScaling::new()),
        Self::Mxfp8(Mxfp8Scaling::new()),
        Self::Nvfp4(Nvfp4Scaling::new()),
    ];

    /// The recipe's name, as `FromStr` and `Display` use it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Delayed(_) => "delayed",
            Self::Current(_) => "current",
            Self::Block(_) => "block",
            Self::Mxfp8(_) => "mxfp8",
            Self::Nvfp4(_) => "nvfp4",
        }
    }

    /// Whether the recipe's GEMMs dequantise their operands to bf16 before Blackwell, whose tensor cores lack its formats.
    pub const fn is_emulated(self) -> bool {
        matches!(self, Self::Mxfp8(_) | Self::Nvfp4(_))
    }

    /// Whether the recipe's forward GEMM does so on `card`, as it does on a Blackwell that has not been verified.
    pub fn is_emulated_on(self, card: &DeviceDescription) -> bool {
        let block = if matches!(self, Self::Nvfp4(_)) { ScaleBlock::Nv } else { ScaleBlock::Mx };
        self.is_emulated() && !has_variant(card, (self.dtype(Role::Input), self.dtype(Role::Weight)), block, None)
    }

    /// The accumulation mode that Transformer Engine uses in `pass`.
    pub const fn accumulation(self, pass: Pass) -> Accumulation {
        match (self, pass) {
            (Self::Delayed(_) | Self::Current(_), Pass::Fprop) => Accumulation::Fast,
            _ => Accumulation::Promoted,
        }
    }

    /// The type of [`Scaled::data`] for a tensor in this role. NVFP4's is `u8`, with two values in each.
    pub const fn dtype(self, role: Role) -> DType {
        let format = match self {
            Self::Delayed(DelayedScaling { format, .. })
            | Self::Current(CurrentScaling { format, .. })
            | Self::Block(BlockScaling { format, .. })
            | Self::Mxfp8(Mxfp8Scaling { format }) => format,
            Self::Nvfp4(_) => return DType::U8,
        };
        match (format, role) {
            (Fp8Format::Hybrid, Role::Gradient) => DType::E5M2,
            _ => DType::E4M3,
        }
    }
}

impl FromStr for Recipe {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|recipe| recipe.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| Error::UnknownRecipe { name: name.to_owned() })
    }
}

impl fmt::Display for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Display for Pass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Fprop => "fprop",
            Self::Dgrad => "dgrad",
            Self::Wgrad => "wgrad",
        })
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Input => "input",
            Self::Weight => "weight",
            Self::Gradient => "gradient",
        })
    }
}
