//! An NVIDIA GPU as a device. Every call into the CUDA driver is in this module tree.

mod driver;
mod kernel;
mod map_cache;
mod open;
mod sys;

use std::ptr;
use std::time::Duration;

use self::driver::{Context, call};
pub(crate) use self::driver::{Current, Relaxed};
use super::{Backend, Command, Handle, Kernel, Recorded, TensorMapSpec, Usage};
use crate::Compiled;
use crate::device::description::DeviceDescription;
use crate::error::{Error, Result};

pub(crate) struct Cuda {
    usage: Usage,
    context: Context,
    /// The `CUmemoryPool`. Some virtual GPUs have no pools; on those, a free synchronises its stream.
    pool: Option<usize>,
    driver_version: i32,
    description: DeviceDescription,
}

/// Makes a driver call with the context current. Use it in an `unsafe` block.
macro_rules! call_in {
    ($cuda:expr, $($call:tt)*) => {
        $cuda.context.enter().and_then(|_current| call!($($call)*))
    };
}

impl Cuda {
    /// Returns `None` if the device is out of memory.
    fn try_allocate(&self, stream: Handle, bytes: usize) -> Result<Option<u64>> {
        // Pad to 16 bytes: compute-sanitizer checks all 16 bytes of a `cp.async`, even if its source size is less.
        let (bytes, mut address) = (bytes.checked_next_multiple_of(16).unwrap_or(bytes), 0);
        // SAFETY: the pool and the stream are live, and the driver writes one address.
        let outcome = unsafe {
            match self.pool {
                Some(pool) => call_in!(self, cuMemAllocFromPoolAsync(&mut address, bytes, pool as _, stream.0 as _)),
                None => call_in!(self, cuMemAlloc_v2(&mut address, bytes)),
            }
        };
        match outcome {
            Err(Error::Driver { code, .. }) if code == sys::CUDA_ERROR_OUT_OF_MEMORY => Ok(None),
            other => other.map(|()| Some(address)),
        }
    }

    fn record(&self, stream: Handle, flags: u32) -> Result<Handle> {
        let mut event = ptr::null_mut();
        // SAFETY: the stream is live, and the driver writes one handle.
        unsafe {
            call_in!(self, cuEventCreate(&mut event, flags))?;
            call_in!(self, cuEventRecord(event, stream.0 as _))
                .inspect_err(|_| self.destroy_event(Handle(event as usize)))?;
        }
        Ok(Handle(event as usize))
    }

    fn capture(&self, stream: Handle, commands: &[Recorded]) -> Result<Handle> {
        let _current = self.context.enter()?;
        let (raw, mut graph, mut executable) = (stream.0 as sys::Raw, ptr::null_mut(), ptr::null_mut());
        // SAFETY: `stream` is private to this capture, the capture is always ended, and `graph` is destroyed once.
        unsafe {
            call!(cuStreamBeginCapture_v2(raw, sys::CU_STREAM_CAPTURE_MODE_RELAXED))?;
            let queued = commands.iter().try_for_each(|command| self.queue(stream, &command.convert(), true));
            let ended = call!(cuStreamEndCapture(raw, &mut graph));
            let built = queued.and(ended).and_then(|()| call!(cuGraphInstantiateWithFlags(&mut executable, graph, 0)));
            if !graph.is_null() {
                let _ = call!(cuGraphDestroy(graph));
            }
            built.map(|()| Handle(executable as usize))
        }
    }

    #[inline]
    fn queue(&self, stream: Handle, command: &Command<&[u64]>, capturing: bool) -> Result<()> {
        let _current = self.context.enter()?;
        match *command {
            Command::Launch { ref kernel, grid, block, cluster_blocks, parameter } => {
                // PDL needs Hopper, and inside a graph it needs CUDA 12.3.
                let can_overlap =
                    self.description.compute_capability.0 >= 9 && (!capturing || self.driver_version >= 12_030);
                kernel::launch(
                    kernel,
                    (grid, block),
                    cluster_blocks,
                    parameter,
                    stream,
                    kernel.compiled.uses_pdl && can_overlap,
                )
            }
            // SAFETY: the range is within a live allocation.
            Command::Fill { address, byte, bytes } => unsafe {
                call!(cuMemsetD8Async(address, byte, bytes as usize, stream.0 as _))
            },
            // SAFETY: both ranges are within live allocations.
            Command::Copy { from, to, bytes } => unsafe {
                call!(cuMemcpyDtoDAsync_v2(to, from, bytes as usize, stream.0 as _))
            },
            Command::Foreign(ref call) => call(stream),
        }
    }
}

impl Backend for Cuda {
    fn enter(&self) -> Result<Option<Current>> {
        self.context.enter().map(Some)
    }

    fn allocate(&self, stream: Handle, bytes: u64) -> Result<u64> {
        if let Some(address) = self.try_allocate(stream, bytes as usize)? {
            return Ok(address);
        }
        // Completing the queued frees and trimming the pool may release enough memory.
        self.synchronize(None)?;
        if let Some(pool) = self.pool {
            // SAFETY: the pool is live.
            unsafe { call_in!(self, cuMemPoolTrimTo(pool as _, 0)) }?;
        }
        let available_bytes = self.free_bytes()?;
        self.try_allocate(stream, bytes as usize)?.ok_or_else(|| Error::OutOfMemory {
            requested_bytes: bytes.into(),
            available_bytes,
            place: self.description.name.clone(),
        })
    }

    fn free(&self, stream: Handle, address: u64) -> Result<()> {
        // SAFETY: the allocation is live, and all work that uses it is ordered before the end of `stream`.
        unsafe {
            match self.pool {
                Some(_) => call_in!(self, cuMemFreeAsync(address, stream.0 as _)),
                None => self.synchronize(Some(stream)).and_then(|()| call_in!(self, cuMemFree_v2(address))),
            }
        }
    }

    fn usage(&self) -> &Usage {
        &self.usage
    }

    fn keep_freed_bytes(&self, bytes: u64) -> Result<()> {
        let _current = self.context.enter()?;
        // SAFETY: the pool is live.
        self.pool.map_or(Ok(()), |pool| unsafe { open::set_threshold(pool as _, bytes) })
    }

    fn free_bytes(&self) -> Result<u64> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the driver writes two integers.
        unsafe { call_in!(self, cuMemGetInfo_v2(&mut free, &mut total)) }.map(|()| free as u64)
    }

    fn write(&self, stream: Handle, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: the range is within a live allocation, and the slice is borrowed until the copy has ended.
        unsafe { call_in!(self, cuMemcpyHtoDAsync_v2(address, bytes.as_ptr().cast(), bytes.len(), stream.0 as _)) }?;
        self.synchronize(Some(stream))
    }

    fn read(&self, stream: Handle, address: u64, bytes: &mut [u8]) -> Result<()> {
        let (target, len) = (bytes.as_mut_ptr().cast(), bytes.len());
        // SAFETY: the range is within a live allocation, and the slice is borrowed until the copy has ended.
        unsafe { call_in!(self, cuMemcpyDtoHAsync_v2(target, address, len, stream.0 as _)) }?;
        self.synchronize(Some(stream))
    }

    fn load(&self, compiled: &'static Compiled, ptx: &str) -> Result<Handle> {
        let (_current, _relaxed) = (self.context.enter()?, Relaxed::start()?);
        kernel::load(compiled, ptx, self.driver_version)
    }

    fn resident_blocks(&self, kernel: &Kernel, threads: u32) -> Result<u32> {
        let _current = self.context.enter()?;
        kernel::resident_blocks(kernel, threads, self.description.sm_count)
    }

    fn tensor_map(&self, spec: &TensorMapSpec) -> Result<[u64; 16]> {
        map_cache::get(spec, || self.context.enter().and_then(|_current| kernel::tensor_map(spec, self.driver_version)))
    }

    fn create_stream(&self) -> Result<Handle> {
        let mut stream = ptr::null_mut();
        // SAFETY: the driver writes one handle.
        unsafe { call_in!(self, cuStreamCreate(&mut stream, sys::CU_STREAM_NON_BLOCKING)) }?;
        Ok(Handle(stream as usize))
    }

    fn destroy_stream(&self, stream: Handle) {
        // SAFETY: the handle is live, and is not used again.
        let _ = unsafe { call_in!(self, cuStreamDestroy_v2(stream.0 as _)) };
    }

    fn submit(&self, stream: Handle, command: &Command<&[u64]>) -> Result<()> {
        self.queue(stream, command, false)
    }

    fn wait(&self, stream: Handle, other: Handle) -> Result<()> {
        let event = self.record(other, sys::CU_EVENT_DISABLE_TIMING)?;
        // SAFETY: both handles are live. An event may be destroyed while a stream waits for it.
        let waited = unsafe { call_in!(self, cuStreamWaitEvent(stream.0 as _, event.0 as _, 0)) };
        self.destroy_event(event);
        waited
    }

    fn synchronize(&self, stream: Option<Handle>) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe {
            match stream {
                Some(stream) => call_in!(self, cuStreamSynchronize(stream.0 as _)),
                None => call_in!(self, cuCtxSynchronize()),
            }
        }
    }

    fn record_event(&self, stream: Handle) -> Result<Handle> {
        self.record(stream, sys::CU_EVENT_DEFAULT)
    }

    fn elapsed(&self, start: Handle, end: Handle) -> Result<Duration> {
        let mut milliseconds = 0.0;
        // SAFETY: both events are live, and the driver writes one float.
        unsafe {
            call_in!(self, cuEventSynchronize(start.0 as _))?;
            call_in!(self, cuEventSynchronize(end.0 as _))?;
            call_in!(self, cuEventElapsedTime(&mut milliseconds, start.0 as _, end.0 as _))?;
        }
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }

    fn has_passed(&self, event: Handle) -> Result<bool> {
        // SAFETY: the event is live.
        match unsafe { call_in!(self, cuEventQuery(event.0 as _)) } {
            Err(Error::Driver { code, .. }) if code == sys::CUDA_ERROR_NOT_READY => Ok(false),
            other => other.map(|()| true),
        }
    }

    fn destroy_event(&self, event: Handle) {
        // SAFETY: the handle is live, and is not used again.
        let _ = unsafe { call_in!(self, cuEventDestroy_v2(event.0 as _)) };
    }

    fn capture_number(&self, stream: Handle) -> Result<Option<u64>> {
        let (mut status, mut number) = (sys::CU_STREAM_CAPTURE_STATUS_NONE, 0);
        let (graph, nodes, count) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
        // SAFETY: the stream is live, and the driver skips the outputs whose pointers are null.
        unsafe {
            call_in!(self, cuStreamGetCaptureInfo_v2(stream.0 as _, &mut status, &mut number, graph, nodes, count))
        }?;
        Ok((status != sys::CU_STREAM_CAPTURE_STATUS_NONE).then_some(number))
    }

    fn stream_id(&self, stream: Handle) -> Result<u64> {
        let mut id = 0;
        // SAFETY: the stream is live, and the driver writes one integer.
        unsafe { call_in!(self, cuStreamGetId(stream.0 as _, &mut id)) }.map(|()| id)
    }

    fn relax_captures(&self) -> Result<Option<Relaxed>> {
        Relaxed::start().map(Some)
    }

    fn create_graph(&self, commands: Vec<Recorded>) -> Result<Handle> {
        let stream = self.create_stream()?;
        let graph = self.capture(stream, &commands);
        self.destroy_stream(stream);
        graph
    }

    fn launch_graph(&self, stream: Handle, graph: Handle) -> Result<()> {
        // SAFETY: both handles are live, and the owning `Graph` keeps alive the memory that the graph uses.
        unsafe { call_in!(self, cuGraphLaunch(graph.0 as _, stream.0 as _)) }
    }

    fn destroy_graph(&self, graph: Handle) {
        // SAFETY: the handle is live, and is not used again.
        let _ = unsafe { call_in!(self, cuGraphExecDestroy(graph.0 as _)) };
    }
}
