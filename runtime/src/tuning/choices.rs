//! What the selectors chose for the problems that a device has seen.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{OnceLock, PoisonError, RwLock};

use super::Store;
use crate::{DeviceDescription, conv, gemm};

/// A program whose shapes never repeat must not grow without end.
const CAPACITY: usize = 1 << 14;

/// The choice for each problem, with the address and number of its candidates.
pub(crate) struct Known<P, C>(RwLock<HashMap<(P, usize, usize), C>>);

impl<P, C> Default for Known<P, C> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}

impl<P: Copy + Eq + Hash, C: Copy> Known<P, C> {
    pub fn get<V>(&self, problem: &P, candidates: &'static [V], select: impl FnOnce() -> Option<C>) -> Option<C> {
        let key = (*problem, candidates.as_ptr().addr(), candidates.len());
        if let Some(choice) = self.0.read().unwrap_or_else(PoisonError::into_inner).get(&key) {
            return Some(*choice);
        }
        let (choice, mut known) = (select()?, self.0.write().unwrap_or_else(PoisonError::into_inner));
        if known.len() == CAPACITY {
            known.clear();
        }
        known.insert(key, choice);
        Some(choice)
    }

    /// Makes every problem be selected again.
    pub fn forget(&self) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).clear();
    }
}

#[derive(Default)]
pub(crate) struct Choices {
    pub products: Known<gemm::Problem, gemm::Choice<'static>>,
    pub gradients: Known<conv::Problem, conv::Choice>,
    /// Takes the place of the process's timings.
    own_store: OnceLock<Store>,
}

impl Choices {
    /// The timings that count for `device`. The simulator has none.
    pub fn store(&self, device: &DeviceDescription) -> Option<&Store> {
        self.own_store.get().or_else(|| (!device.is_simulated).then(Store::shared))
    }

    #[cfg(test)]
    pub fn use_store(&self, store: Store) {
        assert!(self.own_store.set(store).is_ok());
    }
}
