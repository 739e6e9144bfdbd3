//! What `attention!` records for the host.

use crate::descriptor::{Arch, Compiled};
use crate::element::DType;
use crate::parameter::{Kind, Parameters};

/// The kernels of one type, head size and architecture.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AttentionVariant {
    /// A name that is unique in its crate.
    pub name: &'static str,
    /// The type of Q, K, V and their gradients.
    pub input: DType,
    /// The values in a head.
    pub head_size: u32,
    /// The instruction set.
    pub arch: Arch,
    /// The code of the forward pass, of dQ, and of dK and dV; or `None` if no build script compiled it.
    pub compiled: [Option<&'static Compiled>; 3],
    /// Each kernel's parameters ahead of the family's arguments.
    #[doc(hidden)]
    pub kinds: [&'static [Kind]; 3],
}

impl AttentionVariant {
    #[doc(hidden)]
    pub const fn new(
        (name, input, head_size, arch): (&'static str, DType, u32, Arch),
        compiled: [Option<&'static Compiled>; 3],
        kinds: [&'static [Kind]; 3],
    ) -> Self {
        Self { name, input, head_size, arch, compiled, kinds }
    }
}

/// A family's `reference:` clause: the modified score in `f64`, or `None` where the mask hides the key.
#[cfg(not(target_arch = "nvptx64"))]
pub type Reference = fn(f64, super::head::ScoreAt, &mut [crate::array::Hosted]) -> Option<f64>;

/// The variants of one `attention!`.
///
/// # Safety
///
/// Only that macro implements it: a launch trusts that each variant's code is as described, and takes these arguments.
pub unsafe trait AttentionFamily {
    /// The arguments of the mask and the score function.
    type Arguments: Parameters;
    /// The family's name.
    const NAME: &'static str;
    /// The names of its arguments.
    const NAMES: &'static [&'static str];
    /// The `f64` reference.
    #[doc(hidden)]
    #[cfg(not(target_arch = "nvptx64"))]
    const REFERENCE: Reference;

    /// Every combination of its types and head sizes, on both architectures.
    fn variants() -> &'static [AttentionVariant];
}
