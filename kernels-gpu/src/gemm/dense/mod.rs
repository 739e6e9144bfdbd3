//! Dense GEMMs.

mod f32;
mod fp8;
mod half;
mod portable;

use tilewright_dsl::GemmFamily;
use tilewright_dsl::descriptor::GemmVariant;

/// The variants for every precision.
pub fn variants() -> impl Iterator<Item = &'static GemmVariant> {
    let fp8 = fp8::Dense::variants().iter().chain(fp8::Mixed::variants());
    half::Dense::variants().iter().chain(fp8).chain(f32::Dense::variants()).chain(portable::Dense::variants())
}
