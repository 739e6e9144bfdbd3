//! The tensor maps that this thread encoded last. A training step asks for the same ones again and again.

use std::cell::RefCell;

use crate::device::backend::TensorMapSpec;
use crate::error::Result;

const SLOTS: usize = 256;

type Slot = Option<(TensorMapSpec, [u64; 16])>;

thread_local! {
    static RECENT: RefCell<Vec<Slot>> = const { RefCell::new(Vec::new()) };
}

/// Addresses are unique across a process's GPUs, so the description alone is the key.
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
