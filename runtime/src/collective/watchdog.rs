//! A timeout for NCCL, whose calls and kernels would otherwise wait for ever for a lost rank.
//!
//! One thread makes every call on a group. NCCL allows an abort only while no thread is in a call, and early versions find the
//! call to abort in thread-local state.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use super::Reduction;
use super::nccl::{AllReduce, Group, Id, Library};
use crate::device::backend::Handle;
use crate::device::queue::{Oldest, Progress};
use crate::device::{Device, Stream, Tensor};
use crate::error::{Error, Result};
use crate::sync::lock;

/// The interval between polls of the queued reductions.
const PAUSE: Duration = Duration::from_millis(20);
/// How long a call is polled without sleeping. NCCL queues a reduction in microseconds, unless it must connect first.
const SPIN: Duration = Duration::from_millis(1);
/// How long a failed call waits for the abort to stop NCCL's thread, which may still hold the call's stream. An abort also
/// waits for the caller's graphs to be destroyed, so this wait needs a limit.
const ABORT_GRACE: Duration = Duration::from_secs(1);
/// How long a drop waits for NCCL to close. Closing may need ranks dropped later, and then ends in the background.
const CLOSING_GRACE: Duration = Duration::from_secs(10);
/// `CU_STREAM_PER_THREAD`, which would name a different stream on NCCL's thread.
const PER_THREAD_STREAM: Handle = Handle(2);

enum Request {
    AllReduce(AllReduce),
    Close,
}

/// An NCCL group, with a watchdog thread that aborts it when it fails or stalls.
pub(super) struct Watched {
    pub progress: Arc<Progress>,
    /// The thread replies once it has joined, and once it has queued each reduction. It hangs up when the group is freed.
    channels: Mutex<(Sender<Request>, Receiver<()>)>,
}

impl Watched {
    pub fn start(
        library: Library,
        device: &Device,
        id: Id,
        [rank, size]: [usize; 2],
        limit: Duration,
    ) -> Result<Arc<Self>> {
        let (to_thread, requests) = mpsc::channel();
        let (replies, from_thread) = mpsc::channel();
        let watched = Self { progress: Progress::new(rank), channels: Mutex::new((to_thread, from_thread)) };
        let watchdog =
            Watchdog { group: Group::new(library), progress: watched.progress.clone(), limit, since: Instant::now() };
        let device = device.clone();
        thread::spawn(move || watchdog.run(&device, id, [rank, size], &requests, &replies));
        watched.wait_for_reply(&lock(&watched.channels).1)?;
        Ok(Arc::new(watched))
    }

    pub fn all_reduce(self: &Arc<Self>, stream: &Stream, tensor: &Tensor, reduction: Reduction) -> Result<()> {
        if tensor.is_empty() {
            return Ok(());
        }
        let (address, len, dtype) = (tensor.address(), tensor.len(), tensor.dtype());
        let watched = self.clone();
        let call = move |stream| watched.call(AllReduce { stream, address, len, dtype, reduction });
        stream.submit_reduction(&self.progress, Arc::new(call), tensor)
    }

    /// Returns once the reduction is on its stream, so that later work, or the end of a capture, follows it.
    fn call(&self, all_reduce: AllReduce) -> Result<()> {
        if all_reduce.stream == PER_THREAD_STREAM {
            let reason = "is the per-thread default stream, which NCCL's own thread cannot reach; use another".into();
            return Err(Error::BadArgument { kernel: "all_reduce", argument: "the stream".into(), reason });
        }
        self.progress.check()?;
        let channels = lock(&self.channels);
        _ = channels.0.send(Request::AllReduce(all_reduce));
        self.progress.wake_watchdog();
        self.wait_for_reply(&channels.1)
    }

    fn wait_for_reply(&self, replies: &Receiver<()>) -> Result<()> {
        loop {
            let before = self.progress.check();
            match replies.recv_timeout(ABORT_GRACE) {
                Ok(()) => return Ok(()),
                Err(RecvTimeoutError::Timeout) => before?,
                Err(RecvTimeoutError::Disconnected) => {
                    self.progress.fail("NCCL's thread has ended".to_owned());
                    return self.progress.check();
                }
            }
        }
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        _ = self.progress.wait_for_all();
        let channels = lock(&self.channels);
        _ = channels.0.send(Request::Close);
        self.progress.wake_watchdog();
        _ = channels.1.recv_timeout(CLOSING_GRACE);
    }
}

struct Watchdog {
    group: Group,
    progress: Arc<Progress>,
    limit: Duration,
    /// When this rank last made progress, or was last seen not to be waiting for another.
    since: Instant,
}

impl Watchdog {
    fn run(mut self, device: &Device, id: Id, place: [usize; 2], requests: &Receiver<Request>, replies: &Sender<()>) {
        self.progress.watch_from_this_thread();
        // Another library's capture must not forbid this thread's queries.
        let backend = device.backend();
        let entered = backend.enter().and_then(|current| Ok((current, backend.relax_captures()?)));
        let outcome = entered.as_ref().map_err(text).and_then(|_| self.serve(id, place, requests, replies));
        match outcome {
            Ok(()) => self.group.destroy(),
            Err(reason) => {
                // The abort unblocks the streams, so the failure must be recorded before any waiter wakes.
                self.progress.fail(reason);
                drop(self.group);
            }
        }
    }

    fn serve(
        &mut self,
        id: Id,
        place: [usize; 2],
        requests: &Receiver<Request>,
        replies: &Sender<()>,
    ) -> Result<(), String> {
        self.group.join(id, place).map_err(text)?;
        self.finish_call("connecting the ranks")?;
        _ = replies.send(());
        loop {
            match requests.try_recv() {
                Ok(Request::AllReduce(all_reduce)) => {
                    // SAFETY: `Watched::call` holds the stream until the reply, and the stream keeps the tensor alive.
                    unsafe { self.group.all_reduce(all_reduce) }.map_err(text)?;
                    self.finish_call("a reduction")?;
                    _ = replies.send(());
                }
                Ok(Request::Close) => {
                    self.group.finalize().map_err(text)?;
                    return self.finish_call("closing the connections");
                }
                Err(_) => {
                    self.inspect("a reduction")?;
                    thread::park_timeout(PAUSE);
                }
            }
        }
    }

    /// Polls until the call that was just made has ended.
    fn finish_call(&mut self, activity: &str) -> Result<(), String> {
        let start = Instant::now();
        while self.inspect(activity)? {
            if start.elapsed() < SPIN { thread::yield_now() } else { thread::sleep(SPIN) }
        }
        Ok(())
    }

    /// Returns whether an NCCL call is in progress, or an error if the group has failed or timed out.
    fn inspect(&mut self, activity: &str) -> Result<bool, String> {
        // A reduction may end because NCCL has failed, so the status is read after the events.
        let (ended, oldest) = self.progress.survey().map_err(text)?;
        let is_busy = self.group.is_busy(activity).map_err(text)?;
        self.progress.confirm(ended);
        let waits_for_others = oldest.map_or(is_busy, |oldest| matches!(oldest, Oldest::Running));
        if ended > 0 || !waits_for_others {
            self.since = Instant::now();
        }
        if self.since.elapsed() > self.limit {
            return Err(format!("{activity} did not end within {:?}, so a rank is lost or stuck", self.limit));
        }
        Ok(is_busy)
    }
}

fn text(error: impl ToString) -> String {
    error.to_string()
}
