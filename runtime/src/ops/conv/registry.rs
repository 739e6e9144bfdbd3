//! The variants that a weight gradient chooses from when it names no family: the stock ones, and the registered ones.

use std::sync::{LazyLock, PoisonError, RwLock};

use tilewright_dsl::WgradFamily;

use crate::WgradVariant;
use crate::error::Result;
use crate::ops::registered;
use crate::ops::stock::wgrad_variants;

static LIST: LazyLock<RwLock<&'static [WgradVariant]>> = LazyLock::new(|| RwLock::new(wgrad_variants()));

pub(super) fn variants() -> &'static [WgradVariant] {
    *LIST.read().unwrap_or_else(PoisonError::into_inner)
}

/// Makes the variants of `F`, a `conv_wgrad!`, compete with the stock ones in every later
/// [`ConvWgrad`](crate::ConvWgrad) of this process that names no family.
///
/// Registering twice changes nothing, and earlier plans stay valid.
pub fn register_wgrad<F: WgradFamily>() -> Result<()> {
    let mut shared = LIST.write().unwrap_or_else(PoisonError::into_inner);
    let mut list = *shared;
    F::variants().iter().try_for_each(|variant| registered::append(&mut list, F::NAME, variant))?;
    *shared = list;
    Ok(())
}
