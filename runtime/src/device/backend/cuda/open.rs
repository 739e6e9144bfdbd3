//! Finds a GPU and reads its properties.

use std::ffi::CStr;
use std::ptr;

use super::driver::{self, Context, call};
use super::{Cuda, sys};
use crate::device::description::DeviceDescription;
use crate::error::{Error, Result};

/// CUDA 12.0 is the first with tensor maps, and with version 8.0 of PTX.
const OLDEST_DRIVER: i32 = 12_000;
/// Freed memory up to this size stays in the pool, so that a loop of calls does not map and unmap its outputs.
const POOL_KEEPS_BYTES: u64 = 1 << 30;

impl Cuda {
    pub fn open(ordinal: usize) -> Result<(Self, DeviceDescription)> {
        let no_gpu = |reason| Error::NoGpu { ordinal, reason };
        let unusable = |reason| Error::UnusableGpu { ordinal, reason };
        if sys::LIBRARY.is_err() {
            return Err(match driver::load_failure() {
                Some(cause) => unusable(format!("the NVIDIA driver is installed, but does not load: {cause}")),
                None => no_gpu("no NVIDIA driver (libcuda) was found".to_owned()),
            });
        }
        let (mut version, mut count, mut device) = (0, 0, 0);
        // SAFETY: each call writes at most one integer.
        let started = unsafe {
            call!(cuInit(0))
                .and_then(|()| call!(cuDriverGetVersion(&mut version)))
                .and_then(|()| call!(cuDeviceGetCount(&mut count)))
        };
        match started {
            Ok(()) => {}
            Err(Error::Driver { code, .. }) if code == sys::CUDA_ERROR_NO_DEVICE => count = 0,
            Err(error) => return Err(unusable(format!("the NVIDIA driver is installed, but does not start: {error}"))),
        }
        if ordinal >= count as usize {
            return Err(no_gpu(format!("the driver sees {count} GPU(s), numbered from 0")));
        }
        let (major, minor) = driver::cuda_version(version);
        if version < OLDEST_DRIVER {
            return Err(unusable(format!(
                "the NVIDIA driver is for CUDA {major}.{minor}, and R525 (CUDA 12.0) or later is needed"
            )));
        }
        let failed = |error| unusable(format!("the GPU does not open: {error}"));
        // SAFETY: the driver writes one integer.
        unsafe { call!(cuDeviceGet(&mut device, ordinal as i32)) }.map_err(failed)?;
        let description = describe(device, ordinal, (major, minor)).map_err(failed)?;
        let context = Context::retain(device).map_err(failed)?;
        let _current = context.enter()?;
        let pool = create_pool(ordinal).ok();
        let usage = Default::default();
        Ok((Self { usage, context, pool, driver_version: version, description: description.clone() }, description))
    }
}

fn describe(device: sys::CUdevice, ordinal: usize, driver_version: (u32, u32)) -> Result<DeviceDescription> {
    let attribute = |attribute| {
        let mut value = 0;
        // SAFETY: the driver writes one integer.
        unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, device)) }.map(|()| value as u32)
    };
    let (mut name, mut memory_bytes) = ([0u8; 256], 0);
    // SAFETY: the driver writes no more of the name than the length given, and one integer.
    unsafe {
        call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32 - 1, device))?;
        call!(cuDeviceTotalMem_v2(&mut memory_bytes, device))?;
    }
    let bus_bytes = u64::from(attribute(sys::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)? / 8);
    let memory_khz = u64::from(attribute(sys::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?);
    Ok(DeviceDescription {
        name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
        compute_capability: (
            attribute(sys::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            attribute(sys::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        ),
        sm_count: attribute(sys::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        l2_bytes: attribute(sys::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?.into(),
        shared_bytes_per_block: attribute(sys::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
        memory_bytes: memory_bytes as u64,
        memory_gb_per_s: (bus_bytes * 2 * memory_khz / 1_000_000).max(1) as u32,
        is_simulated: false,
        driver_version: Some(driver_version),
        ordinal: Some(ordinal),
    })
}

/// Creates a private memory pool, because the default pool's settings are shared with the rest of the process.
fn create_pool(ordinal: usize) -> Result<usize> {
    let properties = sys::CUmemPoolProps {
        allocType: sys::CU_MEM_ALLOCATION_TYPE_PINNED,
        locationType: sys::CU_MEM_LOCATION_TYPE_DEVICE,
        locationId: ordinal as i32,
        ..Default::default()
    };
    let mut pool = ptr::null_mut();
    // SAFETY: the driver writes one handle to `pool`, which is therefore live when `set_threshold` gets it.
    unsafe {
        call!(cuMemPoolCreate(&mut pool, &properties))?;
        set_threshold(pool, POOL_KEEPS_BYTES)?;
    }
    Ok(pool as usize)
}

/// # Safety
///
/// `pool` must be a live `CUmemoryPool`.
pub(super) unsafe fn set_threshold(pool: sys::Raw, mut bytes: u64) -> Result<()> {
    let threshold = sys::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
    // SAFETY: the caller guarantees that `pool` is live, and this attribute's value is a 64-bit integer.
    unsafe { call!(cuMemPoolSetAttribute(pool, threshold, (&raw mut bytes).cast())) }
}
