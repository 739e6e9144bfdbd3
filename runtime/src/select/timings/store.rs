//! The timings that this process knows: its file's, read once, and those that it has measured since.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};

use super::file::{self, Entry};
use super::key::{Key, Label, Timed, identity};
use etcetera::BaseStrategy;

use crate::device::{Device, DeviceDescription};
use crate::sync::lock;

#[cfg(test)]
static OWN_STORES: LazyLock<Mutex<HashMap<u64, &Store>>> = LazyLock::new(Mutex::default);

pub(crate) struct Store {
    path: Option<PathBuf>,
    timings: Mutex<HashMap<Key, Timings>>,
    /// What was wrong with the file when it was read.
    trouble: Mutex<Option<String>>,
}

/// The entries of one key, the fastest first.
#[derive(Clone, Default)]
pub(crate) struct Timings(Vec<Entry>);

/// The tuning file's path, given the value of `TILEWRIGHT_TUNING`. By default it is in the user's cache folder.
pub(crate) fn locate(variable: Option<OsString>) -> Option<PathBuf> {
    match variable.filter(|value| !value.is_empty()) {
        Some(named) => (!named.eq_ignore_ascii_case("off")).then(|| named.into()),
        None => Some(etcetera::choose_base_strategy().ok()?.cache_dir().join("tilewright").join("tuning.json")),
    }
}

impl Store {
    /// The store that `device` uses to select for `card`. A process's GPUs share one store; the simulator has none.
    pub fn of(
        #[cfg_attr(not(test), expect(unused_variables))] device: &Device,
        card: &DeviceDescription,
    ) -> Option<&'static Self> {
        static SHARED: LazyLock<Store> = LazyLock::new(|| Store::open(locate(std::env::var_os("TILEWRIGHT_TUNING"))));
        #[cfg(test)]
        if let Some(own) = lock(&OWN_STORES).get(&device.id()) {
            return Some(own);
        }
        (!card.is_simulated).then(|| &*SHARED)
    }

    #[cfg(test)]
    pub fn attach_to(self, device: &Device) {
        lock(&OWN_STORES).insert(device.id(), Box::leak(Box::new(self)));
    }

    /// Reads the tuning file at `path`. A file that cannot be used counts as empty.
    pub fn open(path: Option<PathBuf>) -> Self {
        // The process may change its working directory later.
        let path = path.map(|path| std::path::absolute(&path).unwrap_or(path));
        let store = Self { path, timings: Mutex::default(), trouble: Mutex::default() };
        if let Some(path) = &store.path {
            *lock(&store.trouble) = match file::read(path) {
                Ok((entries, malformed)) => {
                    store.learn(entries);
                    (malformed > 0).then(|| format!("{malformed} malformed entries of {} are ignored", path.display()))
                }
                Err(trouble) => Some(format!("the timings in {} are ignored: {trouble}", path.display())),
            };
        }
        store
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.timings).is_empty()
    }

    pub fn timings(&self, key: &Key) -> Timings {
        lock(&self.timings).get(key).cloned().unwrap_or_default()
    }

    pub fn trouble(&self) -> Option<String> {
        lock(&self.trouble).clone()
    }

    fn learn(&self, entries: Vec<Entry>) {
        let mut timings = lock(&self.timings);
        for entry in entries {
            let key = Key { device: entry.device.clone(), problem: entry.problem.clone() };
            let Timings(known) = timings.entry(key).or_default();
            known.retain(|old| !old.repeats(&entry));
            known.insert(known.partition_point(|old| old.us <= entry.us), entry);
        }
    }

    /// Keeps `times` for this process, and saves them if it can. Returns the file written, and any warning.
    pub fn remember(&self, key: &Key, times: &[(impl Timed, f64)]) -> (Option<PathBuf>, Option<String>) {
        let entry = |Label { variant, compiled, swapped, split, cut }, us| {
            let (Key { device, problem }, kernel) = (key.clone(), identity(compiled?));
            Some(Entry { device, problem, variant: variant.to_owned(), kernel, swapped, split, cut, us })
        };
        let entries: Vec<_> = times.iter().filter_map(|(choice, us)| entry(choice.label(), *us)).collect();
        self.learn(entries.clone());
        let unsaved = |cause: String| (None, Some(format!("the timings last only as long as this process: {cause}")));
        let Some(path) = &self.path else { return unsaved("TILEWRIGHT_TUNING names no file".to_owned()) };
        match file::merge(path, &entries) {
            Ok(aside) => {
                *lock(&self.trouble) = None;
                (
                    Some(path.clone()),
                    aside.map(|aside| format!("the file was damaged, and is kept as {}", aside.display())),
                )
            }
            Err(trouble) => unsaved(format!("cannot write {}: {trouble}", path.display())),
        }
    }
}

fn is_of(entry: &Entry, choice: impl Timed) -> bool {
    let Label { variant, compiled, swapped, split, cut } = choice.label();
    (&*entry.variant, entry.swapped, entry.split, &entry.cut) == (variant, swapped, split, &cut)
        && compiled.is_some_and(|compiled| identity(compiled) == entry.kernel)
}

impl Timings {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The microseconds of `choice`, unless its kernel has changed since.
    pub fn of(&self, choice: impl Timed) -> Option<f64> {
        self.0.iter().find(|entry| is_of(entry, choice)).map(|entry| entry.us)
    }

    /// A note that counts the stale timings, given that `current` of them still match a candidate.
    pub fn stale(&self, current: usize) -> Option<String> {
        let stale = self.len().saturating_sub(current);
        (stale > 0).then(|| {
            format!("{stale} remembered timings are ignored: their kernels have changed or are not candidates")
        })
    }

    /// The candidate of `ranked` with the fastest measured time. `ranked` begins with the model's choice.
    ///
    /// When the winner has gone stale, the next best counts only if it is known to be no slower than the model's choice.
    pub fn winner<C: Timed>(&self, ranked: &[C]) -> Option<C> {
        let current = |entry: &Entry| ranked.iter().copied().find(|&choice| is_of(entry, choice));
        current(self.0.first()?).or_else(|| self.of(*ranked.first()?).and_then(|_| self.0.iter().find_map(current)))
    }
}
