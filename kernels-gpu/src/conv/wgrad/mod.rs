//! The weight gradients of convolutions.

mod fp8;
mod half;
mod portable;

use tilewright_dsl::WgradFamily;
use tilewright_dsl::descriptor::WgradVariant;

/// The variants for every precision and layout.
pub fn variants() -> impl Iterator<Item = &'static WgradVariant> {
    [half::Wgrad::variants(), fp8::Wgrad::variants(), portable::Wgrad::variants()].into_iter().flatten()
}
