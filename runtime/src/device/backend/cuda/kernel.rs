//! Loading and launching kernels, and encoding their tensor maps. The device's context must be current.

use std::ffi::{CStr, CString, c_void};
use std::ptr;

use super::driver::{call, cuda_version};
use super::sys;
use crate::Arch;
use crate::device::backend::{Handle, Kernel, TensorMapSpec};
use crate::error::{Error, Result};
use crate::{Compiled, DType};

/// JIT-compiles `ptx`, and returns its `CUfunction`. The module is never unloaded, as the device is never closed.
pub(super) fn load(compiled: &'static Compiled, ptx: &str, driver_version: i32) -> Result<Handle> {
    let bad = |reason: String| Error::BadKernel { kernel: compiled.name, reason };
    reserve_stack(ptx)?;
    let terminated = |text: &str| CString::new(text).map_err(|error| bad(error.to_string()));
    let (text, name) = (terminated(ptx)?, terminated(compiled.name)?);
    let mut log = [0u8; 4096];
    let mut options = [sys::CU_JIT_ERROR_LOG_BUFFER, sys::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values: [*mut c_void; 2] = [log.as_mut_ptr().cast(), ptr::without_provenance_mut(log.len() - 1)];
    let (mut module, mut function) = (ptr::null_mut(), ptr::null_mut());
    // SAFETY: `text` is NUL-terminated, and `log` has at least the size that the second option gives.
    let loaded = unsafe {
        call!(cuModuleLoadDataEx(&mut module, text.as_ptr().cast(), 2, options.as_mut_ptr(), values.as_mut_ptr()))
    };
    loaded.map_err(|error| {
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        bad(refusal(&error, &log, ptx, driver_version))
    })?;
    let limit = sys::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    // SAFETY: `module` was just loaded, and `name` is NUL-terminated.
    let prepared = unsafe {
        call!(cuModuleGetFunction(&mut function, module, name.as_ptr()))
            .and_then(|()| call!(cuFuncSetAttribute(function, limit, compiled.shared_bytes as i32)))
            .and_then(|()| match compiled.arch {
                // A long row takes a cluster of up to 16 blocks.
                Arch::Sm90a => {
                    call!(cuFuncSetAttribute(function, sys::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1))
                }
                _ => Ok(()),
            })
    };
    prepared.map_err(|error| bad(error.to_string()))?;
    Ok(Handle(function as usize))
}

fn refusal(error: &Error, log: &str, ptx: &str, driver_version: i32) -> String {
    const TOO_NEW: u32 = sys::CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
    let (Error::Driver { code: TOO_NEW, .. }, Some((major, minor))) = (error, ptx_version(ptx)) else {
        return format!("{error}\n{log}").trim_end().to_owned();
    };
    // PTX 8.0 came with CUDA 12.0, and the two rise together, except that CUDA 12.6 brought no new PTX.
    let (needed_major, needed_minor) = (major + 4, minor + u32::from(major == 8 && minor >= 6));
    let (driver_major, driver_minor) = cuda_version(driver_version);
    format!(
        "its PTX is version {major}.{minor}, which is too new for this NVIDIA driver, for CUDA \
         {driver_major}.{driver_minor}; install a driver for CUDA {needed_major}.{needed_minor} or later"
    )
}

fn ptx_version(ptx: &str) -> Option<(u32, u32)> {
    let declared = ptx.lines().find_map(|line| line.trim().strip_prefix(".version"))?;
    let (major, minor) = declared.split_whitespace().next()?.split_once('.')?;
    major.parse().ok().zip(minor.parse().ok())
}

/// Raises the stack limit for `ptx`. The driver cannot size a stack across indirect calls, which `core::fmt` makes.
fn reserve_stack(ptx: &str) -> Result<()> {
    let (limit, wanted, mut bytes) = (sys::CU_LIMIT_STACK_SIZE, stack_bytes(ptx), 0);
    // SAFETY: the driver writes one integer.
    unsafe {
        call!(cuCtxGetLimit(&mut bytes, limit))?;
        if wanted > bytes { call!(cuCtxSetLimit(limit, wanted)) } else { Ok(()) }
    }
}

/// The stack for a module with indirect calls: the sum of its frames, plus 50% for what ptxas adds. Otherwise 0.
fn stack_bytes(ptx: &str) -> usize {
    let frame = |line: &str| line.trim().strip_prefix(".local")?.split(['[', ']']).nth(1)?.parse::<usize>().ok();
    if ptx.contains(".callprototype") { ptx.lines().filter_map(frame).sum::<usize>() * 3 / 2 } else { 0 }
}

fn attribute(id: u32, first_words: &[u32]) -> sys::CUlaunchAttribute {
    let mut value = [0; 16];
    value[..first_words.len()].copy_from_slice(first_words);
    sys::CUlaunchAttribute { id, pad: 0, value }
}

#[inline]
fn config(kernel: &Kernel, grid: [u32; 3], block: [u32; 3], stream: Handle) -> sys::CUlaunchConfig {
    sys::CUlaunchConfig {
        gridDim: grid,
        blockDim: block,
        sharedMemBytes: kernel.compiled.shared_bytes,
        hStream: stream.0 as _,
        attrs: ptr::null(),
        numAttrs: 0,
    }
}

pub(super) fn resident_blocks(kernel: &Kernel, threads: u32, sm_count: u32) -> Result<u32> {
    let Compiled { cluster_blocks, shared_bytes, .. } = *kernel.compiled;
    let (function, mut count) = (kernel.handle.0 as sys::Raw, 0);
    if cluster_blocks <= 1 {
        let (threads, shared_bytes) = (threads as i32, shared_bytes as usize);
        // SAFETY: the function is loaded, and the driver writes one integer.
        unsafe { call!(cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut count, function, threads, shared_bytes)) }?;
        return Ok(count as u32 * sm_count);
    }
    // A cluster cannot span two GPCs, so fewer clusters fit than the SM count suggests.
    let cluster = attribute(sys::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &[cluster_blocks, 1, 1]);
    let mut config = config(kernel, [cluster_blocks * sm_count, 1, 1], [threads, 1, 1], Handle(0));
    (config.attrs, config.numAttrs) = (&raw const cluster, 1);
    // SAFETY: the function is loaded, the attribute outlives the call, and the driver writes one integer.
    unsafe { call!(cuOccupancyMaxActiveClusters(&mut count, function, &config)) }?;
    Ok(count as u32 * cluster_blocks)
}

/// `overlap` enables programmatic dependent launch (PDL): the kernel may start before the stream's previous one ends.
#[inline]
pub(super) fn launch(
    kernel: &Kernel,
    (grid, block): ([u32; 3], [u32; 3]),
    cluster_blocks: Option<u32>,
    parameter: &[u64],
    stream: Handle,
    overlap: bool,
) -> Result<()> {
    let mut config = config(kernel, grid, block, stream);
    let attributes = [
        attribute(sys::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, &[1]),
        attribute(sys::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &[cluster_blocks.unwrap_or(1), 1, 1]),
    ];
    let wanted = &attributes[usize::from(!overlap)..1 + usize::from(cluster_blocks.is_some())];
    if !wanted.is_empty() {
        (config.attrs, config.numAttrs) = (wanted.as_ptr(), wanted.len() as u32);
    }
    let mut parameters = [parameter.as_ptr().cast_mut().cast::<c_void>()];
    // SAFETY: the kernel has at most one parameter, `parameter` covers it, and the driver copies it during the call.
    unsafe { call!(cuLaunchKernelEx(&config, kernel.handle.0 as _, parameters.as_mut_ptr(), ptr::null_mut())) }
}

#[inline]
pub(super) fn tensor_map(spec: &TensorMapSpec, driver_version: i32) -> Result<[u64; 16]> {
    #[repr(C, align(128))]
    struct Aligned([u64; 16]);

    let element = match spec.dtype {
        DType::F16 => sys::CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
        DType::BF16 => sys::CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
        DType::F32 => sys::CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
        DType::F64 => sys::CU_TENSOR_MAP_DATA_TYPE_FLOAT64,
        DType::I32 => sys::CU_TENSOR_MAP_DATA_TYPE_INT32,
        DType::I64 => sys::CU_TENSOR_MAP_DATA_TYPE_INT64,
        DType::U16 | DType::I16 => sys::CU_TENSOR_MAP_DATA_TYPE_UINT16,
        DType::U32 => sys::CU_TENSOR_MAP_DATA_TYPE_UINT32,
        DType::U64 => sys::CU_TENSOR_MAP_DATA_TYPE_UINT64,
        _ => sys::CU_TENSOR_MAP_DATA_TYPE_UINT8,
    };
    let swizzle = match spec.swizzle_bytes {
        0 => sys::CU_TENSOR_MAP_SWIZZLE_NONE,
        32 => sys::CU_TENSOR_MAP_SWIZZLE_32B,
        64 => sys::CU_TENSOR_MAP_SWIZZLE_64B,
        _ => sys::CU_TENSOR_MAP_SWIZZLE_128B,
    };
    let mut map = Aligned([0; 16]);
    // SAFETY: `map` has the size and alignment of a `CUtensorMap`, and each array covers the highest rank, 5.
    unsafe {
        call!(cuTensorMapEncodeTiled(
            (&raw mut map).cast(),
            element,
            spec.rank as u32,
            spec.address as *mut c_void,
            spec.dims.as_ptr(),
            spec.strides_bytes.as_ptr(),
            spec.box_dims.as_ptr(),
            spec.element_strides.as_ptr(),
            sys::CU_TENSOR_MAP_INTERLEAVE_NONE,
            swizzle,
            sys::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            sys::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        ))
    }
    .map_err(|error| Error::shape(format!("{error}, for {spec:?}")))?;
    // Drivers up to CUDA 13.1 can set this bit wrongly for a small tensor. CUTLASS and Triton clear it too.
    if driver_version <= 13_010 && spec.span_bytes < 128 << 10 {
        map.0[1] &= !(1 << 21);
    }
    Ok(map.0)
}

#[cfg(test)]
mod tests {
    #[test]
    fn ptx_that_is_too_new_is_named_with_the_driver_that_it_needs() {
        let refusal = |code, version: &str| {
            let error = crate::Error::Driver { call: "cuModuleLoadDataEx", code, message: "refused".to_owned() };
            super::refusal(&error, "the log", &format!("// a comment\n.version {version}\n.target sm_90a\n"), 12_020)
        };
        for (version, cuda) in [("8.3", "12.3"), ("8.7", "12.8"), ("9.0", "13.0")] {
            let message = refusal(222, version);
            assert!(message.contains(&format!("PTX is version {version}")), "{message}");
            assert!(message.ends_with(&format!("CUDA 12.2; install a driver for CUDA {cuda} or later")), "{message}");
        }
        assert!(refusal(218, "8.0").ends_with("refused\nthe log"));
    }

    #[test]
    fn only_calls_through_pointers_need_a_larger_stack() {
        let frames = "\t.local .align 8 .b8 \t__local_depot0[1000];\n\t.local .align 4 .b8 \t__local_depot1[200];\n";
        assert_eq!(super::stack_bytes(frames), 0);
        assert_eq!(super::stack_bytes(&format!("{frames}prototype_0 : .callprototype ()_ ();")), 1800);
    }
}
