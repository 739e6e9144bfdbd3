//! Checked calls into the driver, and the context that they need.

use std::ffi::{CStr, c_char};
use std::ptr;

use super::sys::{self, CUresult};
use crate::error::{Error, Result};

/// Calls a driver function and checks its status; a missing function is an error. Use it in an `unsafe` block.
macro_rules! call {
    ($name:ident($($argument:expr),* $(,)?)) => {
        match $crate::device::backend::cuda::sys::$name() {
            Some(function) => $crate::device::backend::cuda::driver::check(stringify!($name), function($($argument),*)),
            None => Err($crate::device::backend::cuda::driver::missing(stringify!($name))),
        }
    };
}
pub(super) use call;

/// The reason that the driver's library fails to load, if the library is installed.
pub(super) fn load_failure() -> Option<String> {
    let error = sys::LIBRARY.as_ref().err().filter(|_| cfg!(all(target_os = "linux", target_env = "gnu")))?;
    let cause = std::error::Error::source(error)?.to_string();
    // In any locale, glibc's message starts with the file at fault. A bare library name means that none was found.
    (!cause.starts_with(sys::LIBRARY_NAME)).then_some(cause)
}

pub(super) fn cuda_version(driver_version: i32) -> (u32, u32) {
    (driver_version as u32 / 1000, driver_version as u32 % 1000 / 10)
}

#[cold]
pub(super) fn missing(name: &str) -> Error {
    Error::Library { library: "the CUDA driver", reason: format!("it has no {name}; install one for CUDA 12 or later") }
}

#[inline]
pub(super) fn check(call: &'static str, status: CUresult) -> Result<()> {
    if status == sys::CUDA_SUCCESS { Ok(()) } else { Err(failure(call, status)) }
}

#[cold]
fn failure(call: &'static str, code: CUresult) -> Error {
    let mut text: *const c_char = ptr::null();
    if let Some(describe) = sys::cuGetErrorString() {
        // SAFETY: the driver writes one pointer.
        unsafe { describe(code, &mut text) };
    }
    // SAFETY: a non-null `text` points to one of the driver's static, NUL-terminated strings.
    let text = if text.is_null() { c"unknown error" } else { unsafe { CStr::from_ptr(text) } };
    Error::Driver { call, code, message: format!("{} (error {code})", text.to_string_lossy()) }
}

/// A GPU's primary context, which other libraries in the process share. It is never released.
pub(super) struct Context(usize);

/// A guard that keeps a context current on this thread. Dropping it restores any context that was current before.
pub struct Current {
    pushed: bool,
}

impl Context {
    pub fn retain(device: sys::CUdevice) -> Result<Self> {
        let mut context = ptr::null_mut();
        // SAFETY: the driver writes one pointer.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut context, device)) }?;
        Ok(Self(context as usize))
    }

    #[inline]
    pub fn enter(&self) -> Result<Current> {
        let (ours, mut current) = (self.0 as sys::Raw, ptr::null_mut());
        // SAFETY: the primary context is never released, and the driver writes one pointer to `current`.
        unsafe {
            call!(cuCtxGetCurrent(&mut current))?;
            if current.is_null() {
                call!(cuCtxSetCurrent(ours))?;
            } else if current != ours {
                call!(cuCtxPushCurrent_v2(ours))?;
                return Ok(Current { pushed: true });
            }
        }
        Ok(Current { pushed: false })
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        if self.pushed {
            // SAFETY: this pops the context that `enter` pushed, and the driver writes one pointer.
            let _ = unsafe { call!(cuCtxPopCurrent_v2(&mut ptr::null_mut())) };
        }
    }
}

/// A guard for relaxed capture mode, in which this thread may make calls that another library's capture would forbid.
pub(crate) struct Relaxed(u32);

impl Relaxed {
    pub(super) fn start() -> Result<Self> {
        let mut mode = sys::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the driver reads and writes one integer, `mode`.
        unsafe { call!(cuThreadExchangeStreamCaptureMode(&mut mode)) }.map(|()| Self(mode))
    }
}

impl Drop for Relaxed {
    fn drop(&mut self) {
        // SAFETY: the driver reads and writes one integer, the saved mode.
        let _ = unsafe { call!(cuThreadExchangeStreamCaptureMode(&mut self.0)) };
    }
}
