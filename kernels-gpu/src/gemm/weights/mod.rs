//! GEMMs with Q4_0 and Q8_0 weights.

mod dense;
mod grouped;

use tilewright_dsl::GemmFamily;
use tilewright_dsl::descriptor::GemmVariant;

/// The dense variants, and then the grouped ones.
pub fn variants() -> impl Iterator<Item = &'static GemmVariant> {
    dense::Dense::variants().iter().chain(grouped::Grouped::variants())
}
