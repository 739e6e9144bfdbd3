//! A mock of NCCL that checks that its caller follows NCCL's rules. Its reductions leave the values unchanged.

use std::ffi::{c_char, c_int};
use std::sync::{Mutex, MutexGuard};
use std::thread::{self, ThreadId};

use super::nccl::{Config, ID_BYTES, IN_PROGRESS, Id, Library, Raw, SUCCESS};
use crate::sync::lock;

pub const REMOTE_ERROR: c_int = 6;
/// The number of polls that report `ncclInProgress` before a call completes.
const POLLS: usize = 3;

pub const LIBRARY: Library = Library { new_id, join, all_reduce, status, finalize, destroy, abort, describe };

#[derive(Default)]
pub struct State {
    /// The calls so far, apart from polls.
    pub calls: Vec<&'static str>,
    pub broken_rules: Vec<String>,
    /// The call that stays in progress, as when a peer has died.
    pub hanging: Option<&'static str>,
    pub error: c_int,
    /// The call that is in progress, and its polls so far.
    pub in_progress: Option<(&'static str, usize)>,
    thread: Option<ThreadId>,
}

/// One communicator. Its address is both its id and its handle.
#[derive(Default)]
pub struct Mock(Mutex<State>);

impl Mock {
    pub fn new() -> &'static Self {
        Box::leak(Box::default())
    }

    pub fn id(&'static self) -> Id {
        let mut id = [0; ID_BYTES];
        *id.first_chunk_mut().unwrap() = (std::ptr::from_ref(self) as Raw).to_le_bytes();
        Id(id)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }
}

impl State {
    fn require(&mut self, holds: bool, rule: &str) {
        self.broken_rules.extend((!holds).then(|| format!("{rule}, after {:?}", self.calls)));
    }

    fn start(&mut self, call: &'static str) -> c_int {
        self.require(self.in_progress.is_none() && self.error == SUCCESS, "a call needs a communicator that is ready");
        self.require(!self.calls.contains(&"finalize"), "only destroy and abort may follow finalize");
        self.calls.push(call);
        self.in_progress = Some((call, 0));
        IN_PROGRESS
    }
}

fn enter(handle: Raw) -> MutexGuard<'static, State> {
    // SAFETY: a handle is the address of a leaked mock.
    let mut state = unsafe { &*(handle as *const Mock) }.state();
    let is_live = !matches!(state.calls.last(), Some(&("destroy" | "abort")));
    state.require(is_live, "a freed communicator must not be used");
    let is_same_thread = *state.thread.get_or_insert(thread::current().id()) == thread::current().id();
    state.require(is_same_thread, "one thread must make all calls");
    state
}

extern "C" fn new_id(_: *mut Id) -> c_int {
    REMOTE_ERROR
}

unsafe extern "C" fn join(handle: *mut Raw, _: c_int, id: Id, _: c_int, config: *mut Config) -> c_int {
    let address = Raw::from_le_bytes(*id.0.first_chunk().unwrap());
    // SAFETY: `config` starts with its own size in bytes, and is that long. `handle` is valid for a write.
    let fields = unsafe {
        *handle = address;
        std::slice::from_raw_parts(config.cast::<u32>(), *config.cast::<usize>() / 4)
    };
    let mut state = enter(address);
    // The size's two halves, the magic, the version, `blocking`, and `cgaClusterSize` left undefined.
    state.require(fields == [24, 0, 0xcafe_beef, 21_400, 0, 1 << 31], "the config must be 2.14's, and non-blocking");
    state.start("join")
}

extern "C" fn all_reduce(_: Raw, _: Raw, _: usize, _: c_int, _: c_int, handle: Raw, _: Raw) -> c_int {
    enter(handle).start("all_reduce")
}

unsafe extern "C" fn status(handle: Raw, code: *mut c_int) -> c_int {
    let mut state = enter(handle);
    let goes_on = |&(call, polls): &(&str, usize)| polls < POLLS || state.hanging == Some(call);
    state.in_progress = state.in_progress.filter(goes_on).map(|(call, polls)| (call, polls + 1));
    // SAFETY: the caller passes a `code` that is valid for a write.
    unsafe { *code = if state.error == SUCCESS && state.in_progress.is_some() { IN_PROGRESS } else { state.error } };
    SUCCESS
}

extern "C" fn finalize(handle: Raw) -> c_int {
    enter(handle).start("finalize")
}

extern "C" fn destroy(handle: Raw) -> c_int {
    let mut state = enter(handle);
    let is_finalized = state.calls.last() == Some(&"finalize") && state.in_progress.is_none();
    state.require(is_finalized, "destroy may block unless finalize has ended");
    state.calls.push("destroy");
    SUCCESS
}

extern "C" fn abort(handle: Raw) -> c_int {
    enter(handle).calls.push("abort");
    SUCCESS
}

extern "C" fn describe(_: c_int) -> *const c_char {
    c"remote process exited".as_ptr()
}
