//! The few calls of NCCL that are used, loaded at run time.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::path::Path;

use super::Reduction;
use crate::DType;
use crate::device::backend::Handle;
use crate::error::{Error, Result};

pub(super) const ID_BYTES: usize = 128;
pub(super) const SUCCESS: c_int = 0;
/// `ncclInProgress`: the call continues on one of NCCL's threads.
pub(super) const IN_PROGRESS: c_int = 7;

/// `ncclUniqueId`, which identifies a group to its ranks.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Id(pub [u8; ID_BYTES]);

/// `ncclConfig_t` as of NCCL 2.14, the first version to have it. A later NCCL copies `size` bytes over its own defaults.
#[repr(C)]
pub(super) struct Config {
    size: usize,
    magic: c_uint,
    version: c_uint,
    blocking: c_int,
    /// Padding in 2.14, and `cgaClusterSize` from 2.17 on.
    next_field: c_int,
}

/// Only a non-blocking communicator may be aborted while it connects, queues a reduction or finalises.
const NON_BLOCKING: Config = Config {
    size: size_of::<Config>(),
    magic: 0xcafe_beef,
    version: 2_14_00,
    blocking: 0,
    // `NCCL_CONFIG_UNDEF_INT`
    next_field: c_int::MIN,
};

/// One of the library's opaque pointers, or a device address.
pub(super) type Raw = usize;

#[derive(Clone, Copy)]
pub(super) struct Library {
    pub new_id: unsafe extern "C" fn(*mut Id) -> c_int,
    pub join: unsafe extern "C" fn(*mut Raw, c_int, Id, c_int, *mut Config) -> c_int,
    pub all_reduce: unsafe extern "C" fn(Raw, Raw, usize, c_int, c_int, Raw, Raw) -> c_int,
    pub status: unsafe extern "C" fn(Raw, *mut c_int) -> c_int,
    pub finalize: unsafe extern "C" fn(Raw) -> c_int,
    pub destroy: unsafe extern "C" fn(Raw) -> c_int,
    pub abort: unsafe extern "C" fn(Raw) -> c_int,
    pub describe: unsafe extern "C" fn(c_int) -> *const c_char,
}

/// A non-blocking `ncclComm_t`. After each call, [`is_busy`](Self::is_busy) must give `false` before the next.
///
/// Dropping the group aborts it, which ends its kernels even if they are waiting for a peer. The drop blocks until
/// every graph that holds one of the group's reductions is destroyed.
pub(super) struct Group {
    library: Library,
    /// Null before `join`, and after `destroy`.
    handle: Raw,
}

#[derive(Clone, Copy)]
pub(super) struct AllReduce {
    pub stream: Handle,
    pub address: u64,
    pub len: usize,
    pub dtype: DType,
    pub reduction: Reduction,
}

fn failure(reason: String) -> Error {
    Error::Library { library: "NCCL", reason }
}

impl Library {
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let path = path.unwrap_or(Path::new("libnccl.so.2"));
        // SAFETY: the signatures are those of `nccl.h` from version 2.14 on, and the library is never unloaded.
        let load = || unsafe {
            let library = std::mem::ManuallyDrop::new(libloading::Library::new(path.as_os_str())?);
            Ok(Self {
                new_id: *library.get(&b"ncclGetUniqueId"[..])?,
                join: *library.get(&b"ncclCommInitRankConfig"[..])?,
                all_reduce: *library.get(&b"ncclAllReduce"[..])?,
                status: *library.get(&b"ncclCommGetAsyncError"[..])?,
                finalize: *library.get(&b"ncclCommFinalize"[..])?,
                destroy: *library.get(&b"ncclCommDestroy"[..])?,
                abort: *library.get(&b"ncclCommAbort"[..])?,
                describe: *library.get(&b"ncclGetErrorString"[..])?,
            })
        };
        load().map_err(|cause: libloading::Error| {
            let cause = std::error::Error::source(&cause).map_or_else(|| cause.to_string(), ToString::to_string);
            failure(format!(
                "cannot load {} ({cause}); add the folder of NCCL 2.14 or later to LD_LIBRARY_PATH, or name the file in \
                 TILEWRIGHT_NCCL",
                path.display()
            ))
        })
    }

    fn check(&self, call: &str, code: c_int) -> Result<()> {
        if matches!(code, SUCCESS | IN_PROGRESS) {
            return Ok(());
        }
        // SAFETY: `ncclGetErrorString` returns a static, NUL-terminated string for any code.
        let message = unsafe { CStr::from_ptr((self.describe)(code)) }.to_string_lossy();
        Err(failure(format!("{call} failed: {message}; NCCL_DEBUG=WARN tells more")))
    }

    pub fn new_id(&self) -> Result<Id> {
        let mut id = Id([0; ID_BYTES]);
        // SAFETY: `ncclGetUniqueId` writes one `Id` through the pointer.
        self.check("ncclGetUniqueId", unsafe { (self.new_id)(&mut id) }).map(|()| id)
    }
}

impl Group {
    pub fn new(library: Library) -> Self {
        Self { library, handle: 0 }
    }

    /// Starts to connect to the other ranks, on the thread's current GPU.
    pub fn join(&mut self, id: Id, [rank, size]: [usize; 2]) -> Result<()> {
        let mut config = NON_BLOCKING;
        // SAFETY: NCCL writes one pointer to `self.handle`, and reads `config.size` bytes, which is all of `config`.
        let code = unsafe { (self.library.join)(&mut self.handle, size as c_int, id, rank as c_int, &mut config) };
        self.library.check("ncclCommInitRankConfig", code)
    }

    /// Starts to queue an all-reduce. It is on its stream, or in the stream's capture, once `is_busy` returns `false`.
    ///
    /// # Safety
    ///
    /// `stream` must stay valid until [`is_busy`](Self::is_busy) returns `false`. The `len` values at `address` must
    /// stay allocated until the all-reduce has finished on the device.
    pub unsafe fn all_reduce(&mut self, AllReduce { stream, address, len, dtype, reduction }: AllReduce) -> Result<()> {
        let kind = match dtype {
            DType::U32 => 3,
            DType::F16 => 6,
            DType::F32 => 7,
            _ => 9,
        };
        let (at, operation) = (address as Raw, if reduction == Reduction::Sum { 0 } else { 2 });
        // SAFETY: the caller keeps the stream valid and the values allocated.
        self.library.check("ncclAllReduce", unsafe {
            (self.library.all_reduce)(at, at, len, kind, operation, self.handle, stream.0 as Raw)
        })
    }

    /// Whether the last call is still in progress. `activity` names that call in an error.
    pub fn is_busy(&mut self, activity: &str) -> Result<bool> {
        let mut code = SUCCESS;
        // SAFETY: `self.handle` is a live communicator, and NCCL writes one integer to `code`.
        self.library.check("ncclCommGetAsyncError", unsafe { (self.library.status)(self.handle, &mut code) })?;
        self.library.check(activity, code).map(|()| code == IN_PROGRESS)
    }

    /// Starts to flush the group's work and to close its connections.
    pub fn finalize(&mut self) -> Result<()> {
        // SAFETY: the handle is live.
        self.library.check("ncclCommFinalize", unsafe { (self.library.finalize)(self.handle) })
    }

    /// Frees a group that has finalised.
    pub fn destroy(mut self) {
        // SAFETY: the handle is live, and is not used again. Nothing can be done about a failure.
        _ = unsafe { (self.library.destroy)(std::mem::take(&mut self.handle)) };
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if self.handle != 0 {
            // SAFETY: the handle is live, no other call on it is running, and none follows.
            _ = unsafe { (self.library.abort)(self.handle) };
        }
    }
}
