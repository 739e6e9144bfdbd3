//! The variants that come with the library.

use std::sync::LazyLock;

use crate::device::DeviceDescription;
use crate::select::verified;
use crate::{Arch, GemmVariant, WgradVariant};

/// The variants in a module of the kernel crate, or none if its cargo feature is off.
macro_rules! variants_of {
    ($variant:ty, $feature:literal, $module:ident) => {{
        static VARIANTS: LazyLock<Vec<$variant>> = LazyLock::new(|| {
            cfg_select! {
                feature = $feature => tilewright_kernels::$module::variants().cloned().collect(),
                _ => Vec::new(),
            }
        });
        &VARIANTS
    }};
}

/// The stock variants of the dense GEMM. Their names and number may change in any release.
pub fn gemm_variants() -> &'static [GemmVariant] {
    variants_of!(GemmVariant, "dense", dense)
}

/// The stock variants of the grouped GEMM. Their names and number may change in any release.
pub fn grouped_variants() -> &'static [GemmVariant] {
    variants_of!(GemmVariant, "grouped", grouped)
}

/// The stock variants with block scales, dense and then grouped. Their names and number may change in any release.
pub fn block_scaled_variants() -> &'static [GemmVariant] {
    variants_of!(GemmVariant, "scaled", scaled)
}

/// The stock variants with quantised weights, dense and then grouped. Their names and number may change in any release.
pub fn quantized_variants() -> &'static [GemmVariant] {
    variants_of!(GemmVariant, "weights", weights)
}

/// The stock variants for Ada and both Blackwells, dense and then grouped. Their names and number may change in any release.
pub fn native_variants() -> &'static [GemmVariant] {
    variants_of!(GemmVariant, "native", native)
}

/// The stock variants of a convolution's weight gradient. Their names and number may change in any release.
pub fn wgrad_variants() -> &'static [WgradVariant] {
    variants_of!(WgradVariant, "wgrad", wgrad)
}

impl DeviceDescription {
    /// The architecture of the stock GEMMs that are this card's own, if the selector may choose any. A real Ada or Blackwell
    /// card has none until it is verified.
    pub fn native_arch(&self) -> Option<Arch> {
        let native = native_variants().iter().filter_map(|variant| variant.compiled);
        let verified = native.filter(|kernel| self.runs(kernel.arch)).find(|kernel| verified::allows(self, kernel));
        verified.map(|kernel| kernel.arch).or(self.runs(Arch::Sm90a).then_some(Arch::Sm90a))
    }
}
