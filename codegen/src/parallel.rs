//! Runs compilations in parallel, within the limit of cargo's jobserver.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, OnceLock, mpsc};
use std::{env, thread};

use jobserver::Client;

use crate::error::{Error, Result};

/// Cargo's jobserver in a build script. Elsewhere, a private one that allows `NUM_JOBS` jobs, or one for each core.
static JOBSERVER: LazyLock<Client> = LazyLock::new(|| {
    // SAFETY: cargo keeps the file descriptors that it names in the environment open for a build script's whole run,
    // and nothing here closes them. With `true`, the call refuses stale numbers that are not pipes.
    unsafe { Client::from_env_ext(true) }.client.unwrap_or_else(|_| {
        let jobs = env::var("NUM_JOBS").ok().and_then(|jobs| jobs.parse().ok());
        let jobs = jobs.or(thread::available_parallelism().ok()).map_or(1, NonZero::get);
        Client::new(jobs - 1).expect("the process can open a pipe")
    })
});

/// Applies `work` to each item in parallel, and returns the results in order. After a failure no new work starts.
pub(crate) fn map<T: Sync, U: Send + Sync>(items: &[T], work: impl Fn(&T) -> Result<U> + Sync) -> Result<Vec<U>> {
    let results: Vec<_> = items.iter().map(|_| OnceLock::new()).collect();
    let next = AtomicUsize::new(0);
    let work_until_done = || {
        while let index = next.fetch_add(1, Ordering::Relaxed)
            && let Some(item) = items.get(index)
        {
            if results[index].get_or_init(|| work(item)).is_err() {
                next.store(items.len(), Ordering::Relaxed);
            }
        }
    };
    let (sender, tokens) = mpsc::channel();
    let requests = JOBSERVER.clone().into_helper_thread(move |token| drop(sender.send(token)));
    let requests = requests.map_err(|cause| Error::new(format!("cannot start a thread for the jobserver: {cause}")))?;
    (1..items.len()).for_each(|_| requests.request_token());
    thread::scope(|scope| {
        // The first worker runs on the token that this process holds implicitly. When it ends, it cancels the open
        // requests, which closes the channel. Each further worker gives its token back when it ends.
        scope.spawn(move || (work_until_done(), drop(requests)));
        for token in tokens.iter().flatten() {
            scope.spawn(move || (work_until_done(), drop(token)));
        }
    });
    results.into_iter().filter_map(OnceLock::into_inner).collect()
}
