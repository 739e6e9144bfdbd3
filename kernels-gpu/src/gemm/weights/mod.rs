//! GEMMs with quantised weights.

mod dense;
mod grouped;
mod other_formats;

use tilewright_dsl::GemmFamily;
use tilewright_dsl::descriptor::GemmVariant;

/// The dense and the grouped variants.
pub fn variants() -> impl Iterator<Item = &'static GemmVariant> {
    let others = [other_formats::Dense::variants(), other_formats::Grouped::variants()];
    [dense::Dense::variants(), others[0], grouped::Grouped::variants(), others[1]].into_iter().flatten()
}
