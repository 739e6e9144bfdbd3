//! What the selector chose for the problems that a device has seen.

use std::collections::HashMap;
use std::sync::{OnceLock, PoisonError, RwLock};

use super::select::{Choice, Problem};
use super::tune::Store;
use crate::{DeviceDescription, GemmVariant};

/// A program whose shapes never repeat must not grow without end.
const CAPACITY: usize = 1 << 14;

/// A problem, with the address and number of its candidates.
type Key = (Problem, usize, usize);

#[derive(Default)]
pub(crate) struct Choices {
    known: RwLock<HashMap<Key, Choice<'static>>>,
    /// Takes the place of the process's timings.
    own_store: OnceLock<Store>,
}

impl Choices {
    /// The timings that count for `device`. The simulator has none.
    pub(super) fn store(&self, device: &DeviceDescription) -> Option<&Store> {
        self.own_store.get().or_else(|| (!device.is_simulated).then(Store::shared))
    }

    #[cfg(test)]
    pub(super) fn use_store(&self, store: Store) {
        assert!(self.own_store.set(store).is_ok());
    }

    /// Makes every problem be selected again.
    pub(super) fn forget(&self) {
        self.known.write().unwrap_or_else(PoisonError::into_inner).clear();
    }

    pub(super) fn get(
        &self,
        problem: &Problem,
        candidates: &'static [GemmVariant],
        select: impl FnOnce() -> Option<Choice<'static>>,
    ) -> Option<Choice<'static>> {
        let key = (*problem, candidates.as_ptr().addr(), candidates.len());
        if let Some(choice) = self.known.read().unwrap_or_else(PoisonError::into_inner).get(&key) {
            return Some(*choice);
        }
        let (choice, mut known) = (select()?, self.known.write().unwrap_or_else(PoisonError::into_inner));
        if known.len() == CAPACITY {
            known.clear();
        }
        known.insert(key, choice);
        Some(choice)
    }
}
