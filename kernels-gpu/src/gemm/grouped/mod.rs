//! Grouped GEMMs, for a mixture of experts.

mod fp8;
mod half;
mod portable;

use tilewright_dsl::GemmFamily;
use tilewright_dsl::descriptor::GemmVariant;

/// The variants for every precision and pass.
pub fn variants() -> impl Iterator<Item = &'static GemmVariant> {
    let fp8 = fp8::Grouped::variants().iter().chain(fp8::GroupedMixed::variants());
    half::Grouped::variants().iter().chain(fp8).chain(portable::Grouped::variants())
}
