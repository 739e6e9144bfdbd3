//! GEMMs of fp8 matrices with a scale for each 128 values along K.

mod dense;
mod grouped;

use tilewright_dsl::GemmFamily;
use tilewright_dsl::descriptor::GemmVariant;

/// The dense variants, and then the grouped ones.
pub fn variants() -> impl Iterator<Item = &'static GemmVariant> {
    dense::Scaled::variants().iter().chain(grouped::Scaled::variants())
}
