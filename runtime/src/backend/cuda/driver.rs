//! Calls into the driver that return an error where cudarc would panic, and the context that they need.

use std::ffi::{CStr, c_char};
use std::ptr;
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUresult};

use crate::{Error, Result};

/// Calls a driver function, if this driver has it. It needs an `unsafe` block, as the function itself does.
macro_rules! call {
    ($name:ident($($argument:expr),* $(,)?)) => {{
        static PRESENT: std::sync::OnceLock<bool> = std::sync::OnceLock::new();
        if *PRESENT.get_or_init(|| $crate::backend::cuda::driver::exports(stringify!($name))) {
            $crate::backend::cuda::driver::check(stringify!($name), cudarc::driver::sys::$name($($argument),*))
        } else {
            Err($crate::backend::cuda::driver::missing(stringify!($name)))
        }
    }};
}
pub(super) use call;

pub(super) fn is_installed() -> bool {
    static INSTALLED: OnceLock<bool> = OnceLock::new();
    // SAFETY: loading NVIDIA's driver runs only its own initialisers.
    *INSTALLED.get_or_init(|| unsafe { sys::is_culib_present() })
}

/// Why the driver's library does not load, if there is one.
pub(super) fn load_failure() -> Option<String> {
    const LIBRARY: &str = "libcuda.so.1";
    if !cfg!(all(target_os = "linux", target_env = "gnu")) {
        return None;
    }
    // SAFETY: loading NVIDIA's driver runs only its own initialisers.
    let error = unsafe { libloading::Library::new(LIBRARY) }.err()?;
    let cause = std::error::Error::source(&error)?.to_string();
    // In any language, glibc starts with the file at fault: the bare name if it found none, or else a path or a dependency.
    (!cause.starts_with(LIBRARY)).then_some(cause)
}

/// The major and minor CUDA version in what `cuDriverGetVersion` gives.
pub(super) fn cuda_version(driver_version: i32) -> (u32, u32) {
    (driver_version as u32 / 1000, driver_version as u32 % 1000 / 10)
}

pub(super) fn exports(name: &str) -> bool {
    // SAFETY: the library is known to load, and the symbol is not used.
    is_installed() && unsafe { sys::culib().get::<*const ()>(name.as_bytes()).is_ok() }
}

#[cold]
pub(super) fn missing(name: &str) -> Error {
    Error::Library { library: "the CUDA driver", reason: format!("it has no {name}; install one for CUDA 12 or later") }
}

#[inline]
pub(super) fn check(call: &'static str, status: CUresult) -> Result<()> {
    if status as u32 == CUresult::CUDA_SUCCESS as u32 { Ok(()) } else { Err(failure(call, status)) }
}

#[cold]
fn failure(call: &'static str, status: CUresult) -> Error {
    let mut text: *const c_char = ptr::null();
    if exports("cuGetErrorString") {
        // SAFETY: the function exists, and writes one pointer.
        unsafe { sys::cuGetErrorString(status, &mut text) };
    }
    // SAFETY: a pointer that is not null is to one of the driver's static strings.
    let text = if text.is_null() { c"unknown error" } else { unsafe { CStr::from_ptr(text) } };
    let code = status as u32;
    Error::Driver { call, code, message: format!("{} (error {code})", text.to_string_lossy()) }
}

/// A GPU's primary context, which other libraries in the process share. It is never released.
pub(super) struct Context(usize);

/// Keeps a context current on this thread, and then puts back the one that it displaced.
pub(crate) struct Current {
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
        let (ours, mut current) = (self.0 as sys::CUcontext, ptr::null_mut());
        // SAFETY: our context is retained for good, and the driver writes one pointer.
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
            // SAFETY: this pops what `enter` pushed, and writes one pointer.
            let _ = unsafe { call!(cuCtxPopCurrent_v2(&mut ptr::null_mut())) };
        }
    }
}

/// While it lives, the driver lets this thread make calls that it refuses during another library's capture.
pub(crate) struct Relaxed(sys::CUstreamCaptureMode);

impl Relaxed {
    pub(super) fn start() -> Result<Self> {
        let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the driver swaps one mode.
        unsafe { call!(cuThreadExchangeStreamCaptureMode(&mut mode)) }.map(|()| Self(mode))
    }
}

impl Drop for Relaxed {
    fn drop(&mut self) {
        // SAFETY: as above.
        let _ = unsafe { call!(cuThreadExchangeStreamCaptureMode(&mut self.0)) };
    }
}
