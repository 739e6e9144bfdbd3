//! Which tensors depend on an all-reduce that may yet be aborted.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::progress::Progress;
use crate::error::Result;
use crate::sync::lock;

/// A dependency on the spans of one rank's [`Progress`], up to and including span `number`.
#[derive(Clone)]
pub(crate) struct Dependency {
    pub progress: Arc<Progress>,
    pub number: u64,
}

impl Dependency {
    /// A dependency on an all-reduce that failed before it could be queued.
    pub fn failed(rank: usize, reason: String) -> Self {
        let progress = Progress::new(rank);
        progress.fail(reason);
        Self { progress, number: 1 }
    }

    fn join(&self, all: &mut Vec<Self>) {
        match all.iter_mut().find(|known| Arc::ptr_eq(&known.progress, &self.progress)) {
            Some(known) => known.number = known.number.max(self.number),
            None => all.push(self.clone()),
        }
    }
}

/// The all-reduces that must succeed for a buffer's values, or a stream's work, to be valid.
#[derive(Default)]
pub(crate) struct Dependencies {
    /// Whether `all` is non-empty. It lets a launch skip the lock, as most buffers never have a dependency.
    has_any: AtomicBool,
    all: Mutex<Vec<Dependency>>,
}

impl Dependencies {
    pub fn add(&self, new: &[Dependency]) {
        let mut all = lock(&self.all);
        new.iter().for_each(|dependency| dependency.join(&mut all));
        self.has_any.store(!all.is_empty(), Ordering::Relaxed);
    }

    /// Drops the dependencies that have succeeded, and adds the others to `found`.
    #[inline]
    fn gather(&self, found: &mut Vec<Dependency>) {
        if self.has_any.load(Ordering::Relaxed) {
            let mut all = lock(&self.all);
            all.retain(|it| !it.progress.has_ended_well(it.number));
            all.iter().for_each(|dependency| dependency.join(found));
            self.has_any.store(!all.is_empty(), Ordering::Relaxed);
        }
    }

    #[inline]
    pub fn clear(&self) {
        if self.has_any.swap(false, Ordering::Relaxed) {
            lock(&self.all).clear();
        }
    }

    /// Waits for all the all-reduces, and returns the error of one that failed.
    pub fn wait(&self) -> Result<()> {
        let mut open = Vec::new();
        self.gather(&mut open);
        open.iter().try_for_each(|it| it.progress.wait_for(it.number))
    }
}

/// Gives each buffer of a launch the dependencies of all, as it is not known which buffers the launch writes.
#[inline]
pub(crate) fn share_dependencies<'a>(
    buffers: impl Iterator<Item = &'a Dependencies> + Clone,
    mut all: Vec<Dependency>,
) {
    buffers.clone().for_each(|buffer| buffer.gather(&mut all));
    if !all.is_empty() {
        buffers.for_each(|buffer| buffer.add(&all));
    }
}
