//! Lists of variants that grow as families are registered.

use crate::error::{Error, Result};
use crate::select::Search;

/// Adds `variant` of `family` to `list`, unless it is there already.
pub(super) fn append<V: Search>(list: &mut &'static [V], family: &'static str, variant: &V) -> Result<()> {
    let name = variant.capabilities().name;
    code(variant).ok_or(Error::NotCompiled { kernel: name })?;
    match list.iter().find(|known| known.capabilities().name == name) {
        Some(known) if code(known) == code(variant) => {}
        Some(_) => {
            let reason = format!("another variant is named `{name}`; rename the family");
            return Err(Error::NoVariant { family, reason });
        }
        // The old list is never freed, as plans and cached choices point into it.
        None => *list = list.iter().chain([variant]).cloned().collect::<Vec<_>>().leak(),
    }
    Ok(())
}

/// Whether `list` has a plan's `variant`. Registering reallocates a list, so an older plan's is recognised by its code.
pub(super) fn contains<V: Search>(list: &[V], variant: &V) -> bool {
    list.as_ptr_range().contains(&std::ptr::from_ref(variant)) || list.iter().any(|own| code(own) == code(variant))
}

/// The address of the variant's compiled code, which its copies share.
fn code(variant: &impl Search) -> Option<usize> {
    variant.capabilities().compiled.map(|compiled| std::ptr::from_ref(compiled).addr())
}
