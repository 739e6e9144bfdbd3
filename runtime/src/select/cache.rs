//! A cache of the selector's choice for each device and problem.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{PoisonError, RwLock};

use rustc_hash::FxBuildHasher;

/// The cache is cleared at this size, so that it stays bounded in a program whose shapes never repeat.
const CAPACITY: usize = 1 << 16;

#[derive(PartialEq, Eq, Hash)]
pub(super) struct CacheKey<Problem> {
    pub device_id: u64,
    pub problem: Problem,
    /// The address and length of the list of variants, which is static.
    pub variants: (usize, usize),
}

pub struct ChoiceCache<Problem, Choice>(RwLock<HashMap<CacheKey<Problem>, Choice, FxBuildHasher>>);

impl<Problem: Eq + Hash, Choice: Copy> ChoiceCache<Problem, Choice> {
    pub(crate) const fn new() -> Self {
        Self(RwLock::new(HashMap::with_hasher(FxBuildHasher)))
    }

    pub(super) fn get(&self, key: CacheKey<Problem>, select: impl FnOnce() -> Option<Choice>) -> Option<Choice> {
        if let Some(choice) = self.0.read().unwrap_or_else(PoisonError::into_inner).get(&key) {
            return Some(*choice);
        }
        let choice = select()?;
        let mut known = self.0.write().unwrap_or_else(PoisonError::into_inner);
        if known.len() == CAPACITY {
            known.clear();
        }
        known.insert(key, choice);
        Some(choice)
    }

    /// Makes every problem on this device be selected again.
    pub(crate) fn forget(&self, device_id: u64) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).retain(|key, _| key.device_id != device_id);
    }
}
