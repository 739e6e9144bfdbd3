//! A per-thread cache of encoded tensor maps. A training loop asks for the same maps at every step.

use std::cell::RefCell;

use crate::device::backend::TensorMapSpec;
use crate::error::Result;

const SLOTS: usize = 256;

type Slot = Option<(TensorMapSpec, [u64; 16])>;

thread_local! {
    static RECENT: RefCell<Vec<Slot>> = const { RefCell::new(Vec::new()) };
}

/// The cached map for `spec`, or else `encode`'s. The key needs no device, as addresses are unique across GPUs.
#[inline]
pub(super) fn get(spec: &TensorMapSpec, encode: impl FnOnce() -> Result<[u64; 16]>) -> Result<[u64; 16]> {
    let mixed = (spec.address ^ u64::from(spec.box_dims[1])).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    RECENT.with_borrow_mut(|recent| {
        recent.resize(SLOTS, None);
        match &mut recent[(mixed >> (u64::BITS - SLOTS.ilog2())) as usize] {
            Some((known, map)) if known == spec => Ok(*map),
            slot => Ok(slot.insert((*spec, encode()?)).1),
        }
    })
}
