//! Dense GEMMs.

mod bf16;
mod f16;
mod f32;
mod fp8;
mod portable;

use tilewright_dsl::GemmFamily;
use tilewright_dsl::descriptor::GemmVariant;

/// The variants for every precision.
pub fn variants() -> impl Iterator<Item = &'static GemmVariant> {
    [bf16::Dense::variants(), f16::Dense::variants(), fp8::Dense::variants(), fp8::Mixed::variants()]
        .into_iter()
        .chain([f32::Dense::variants(), portable::Dense::variants()])
        .flatten()
}
