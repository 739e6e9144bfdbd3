//! What the selector chose for the problems that a device has seen.

use std::collections::HashMap;
use std::sync::{PoisonError, RwLock};

use super::select::{Choice, Problem};
use crate::GemmVariant;

/// A program whose shapes never repeat must not grow without end.
const CAPACITY: usize = 1 << 14;

/// A problem, with the address and number of its candidates.
type Key = (Problem, usize, usize);

#[derive(Default)]
pub(crate) struct Choices(RwLock<HashMap<Key, Choice<'static>>>);

impl Choices {
    pub(super) fn get(
        &self,
        problem: &Problem,
        candidates: &'static [GemmVariant],
        select: impl FnOnce() -> Option<Choice<'static>>,
    ) -> Option<Choice<'static>> {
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
}
