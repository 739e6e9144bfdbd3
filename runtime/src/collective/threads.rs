//! The channel between ranks that are threads of one process.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::Channel;
use crate::sync::lock;

struct Table {
    brought: Vec<Option<Vec<u8>>>,
    /// The number of completed rounds. `last` is the latest one's result, which every rank reads before the next ends.
    rounds: u64,
    last: Arc<[Vec<u8>]>,
    failure: Option<String>,
}

pub(super) struct Seat {
    rank: usize,
    limit: Duration,
    shared: Arc<(Mutex<Table>, Condvar)>,
}

pub(super) fn channels(size: usize, limit: Duration) -> Vec<Seat> {
    let table = Table { brought: vec![None; size], rounds: 0, last: Arc::new([]), failure: None };
    let shared = Arc::new((Mutex::new(table), Condvar::new()));
    (0..size).map(|rank| Seat { rank, limit, shared: shared.clone() }).collect()
}

impl Channel for Seat {
    fn exchange(&mut self, message: Vec<u8>) -> Result<Arc<[Vec<u8>]>, String> {
        let (mut table, changed) = (lock(&self.shared.0), &self.shared.1);
        let round = table.rounds;
        table.brought[self.rank] = Some(message);
        if table.failure.is_none() && table.brought.iter().all(Option::is_some) {
            table.last = table.brought.iter_mut().filter_map(Option::take).collect();
            table.rounds += 1;
            changed.notify_all();
        }
        let is_open = |table: &mut Table| table.rounds == round && table.failure.is_none();
        let (mut table, _) =
            changed.wait_timeout_while(table, self.limit, is_open).unwrap_or_else(PoisonError::into_inner);
        if table.rounds > round {
            return Ok(table.last.clone());
        }
        let late = table.brought.iter().position(Option::is_none).unwrap_or_default();
        changed.notify_all();
        Err(table.failure.get_or_insert_with(|| format!("rank {late} did not come within {:?}", self.limit)).clone())
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        lock(&self.shared.0).failure.get_or_insert_with(|| format!("rank {} has left", self.rank));
        self.shared.1.notify_all();
    }
}
