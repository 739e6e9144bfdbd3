//! The variants that a GEMM may choose from.

use tilewright_dsl::parameter::{Kind, Parameters};
use tilewright_dsl::{GemmFamily, StripEpilogue};

use super::registry::{self, Operands};
use crate::GemmVariant;
use crate::ops::registered;

/// A `gemm!` or a `grouped_gemm!` as a value.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Family {
    pub name: &'static str,
    pub variants: &'static [GemmVariant],
    /// The kinds of the epilogue's arguments.
    pub kinds: &'static [Kind],
    /// A strip epilogue, which takes D ahead of those arguments.
    pub strips: Option<&'static StripEpilogue>,
    /// Whether the family has no custom epilogue, so that its operands may be swapped.
    pub is_plain: bool,
    /// `Some(is_grouped)` if the variants are the registry's list, and `None` if they come from one macro call.
    pub listed: Option<bool>,
}

impl Family {
    fn listed(operands: Operands, is_grouped: bool) -> Self {
        let (name, variants) =
            (if is_grouped { "GroupedGemm" } else { "Gemm" }, registry::variants(operands, is_grouped));
        Self { name, variants, kinds: &[], strips: None, is_plain: true, listed: Some(is_grouped) }
    }

    pub fn stock() -> Self {
        Self::listed(Operands::Plain, false)
    }

    pub fn stock_grouped() -> Self {
        Self::listed(Operands::Plain, true)
    }

    pub fn stock_quantized(is_grouped: bool) -> Self {
        Self::listed(Operands::Quantized, is_grouped)
    }

    /// Switches a stock family to the block-scaled variants. A user's family is unchanged, and must have its own.
    pub fn with_block_scales(self) -> Self {
        self.listed.map_or(self, |is_grouped| Self::listed(Operands::BlockScaled, is_grouped))
    }

    pub fn of<F: GemmFamily>() -> Self {
        let (kinds, is_plain) = (F::Arguments::KINDS, F::REFERENCE.is_none() && F::STRIPS.is_none());
        Self { name: F::NAME, variants: F::variants(), kinds, strips: F::STRIPS, is_plain, listed: None }
    }

    pub fn has(&self, variant: &GemmVariant) -> bool {
        match self.listed {
            Some(_) => registered::contains(self.variants, variant),
            None => self.variants.as_ptr_range().contains(&std::ptr::from_ref(variant)),
        }
    }
}
