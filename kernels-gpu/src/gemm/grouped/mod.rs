//! Grouped GEMMs, for a mixture of experts.

mod bf16;
mod f16;
mod fp8;
mod portable;

use tilewright_dsl::GemmFamily;
use tilewright_dsl::descriptor::GemmVariant;

/// The variants for every precision and pass.
pub fn variants() -> impl Iterator<Item = &'static GemmVariant> {
    [bf16::Grouped::variants(), f16::Grouped::variants(), fp8::Grouped::variants(), fp8::GroupedMixed::variants()]
        .into_iter()
        .chain([portable::Grouped::variants()])
        .flatten()
}
