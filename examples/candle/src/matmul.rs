//! `a.matmul(b)` as a custom operation. Tilewright reads and writes candle's own memory, on candle's stream.

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use candle_core::backend::BackendStorage;
use candle_core::cuda::CudaDType;
use candle_core::cuda::cudarc::driver::{CudaStream, DevicePtr, DevicePtrMut, DeviceRepr};
use candle_core::{CpuStorage, CudaStorage, CustomOp2, DType, Error, Layout, Result, Shape, Tensor, bail};
use tilewright::{Device, Gemm, Stream};

/// \[M, K\] times \[K, N\], in bf16, f16 or f32, with any strides. It is differentiable.
pub fn matmul(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    a.apply_op2(b, Matmul)
}

struct Matmul;

impl CustomOp2 for Matmul {
    fn name(&self) -> &'static str {
        "tilewright-matmul"
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        bail!("{} needs tensors on a CUDA device", self.name())
    }

    fn cuda_fwd(&self, a: &CudaStorage, of_a: &Layout, b: &CudaStorage, of_b: &Layout) -> Result<(CudaStorage, Shape)> {
        let operands = [(a, of_a), (b, of_b)];
        match a.dtype() {
            DType::BF16 => multiply::<half::bf16>(tilewright::DType::BF16, operands),
            DType::F16 => multiply::<half::f16>(tilewright::DType::F16, operands),
            DType::F32 => multiply::<f32>(tilewright::DType::F32, operands),
            other => bail!("{} takes bf16, f16 or f32, not {other:?}", self.name()),
        }
    }

    /// A transpose is a view, which the GEMM reads without a copy.
    fn bwd(&self, a: &Tensor, b: &Tensor, _: &Tensor, gradient: &Tensor) -> Result<(Option<Tensor>, Option<Tensor>)> {
        Ok((Some(matmul(gradient, &b.t()?)?), Some(matmul(&a.t()?, gradient)?)))
    }
}

fn multiply<T: CudaDType + DeviceRepr>(
    dtype: tilewright::DType,
    [(a, of_a), (b, of_b)]: [(&CudaStorage, &Layout); 2],
) -> Result<(CudaStorage, Shape)> {
    let (device, shape) = (a.device(), [of_a.shape().dims2()?.0, of_b.shape().dims2()?.1]);
    let (theirs, of_d) = (device.cuda_stream(), Layout::contiguous(&shape));
    let stream = borrow(&theirs).map_err(Error::wrap)?;
    // SAFETY: the GEMM writes every element.
    let mut d = unsafe { device.alloc::<T>(shape[0] * shape[1]) }?;

    // While they live, the guards order this stream with any other on which candle uses the same memory.
    let (a, _reading_a) = a.as_cuda_slice::<T>()?.device_ptr(&theirs);
    let (b, _reading_b) = b.as_cuda_slice::<T>()?.device_ptr(&theirs);
    let (address, writing) = d.device_ptr_mut(&theirs);
    let view = |address: u64, layout: &Layout| {
        let first = address + (layout.start_offset() * size_of::<T>()) as u64;
        // SAFETY: a layout lies within its storage, which candle frees in the order of this stream.
        unsafe { tilewright::Tensor::from_raw_parts(stream.device(), dtype, first, layout.dims(), layout.stride()) }
    };
    let queue = || Gemm::new(&view(a, of_a)?, &view(b, of_b)?).on(&stream).run_into(&view(address, &of_d)?);
    queue().map_err(Error::wrap)?;
    drop(writing);
    Ok((CudaStorage::wrap_cuda_slice(d, device.clone()), of_d.shape().clone()))
}

/// Wraps candle's stream as a Tilewright stream. The wrapper is cached, as it holds the split-K workspace.
fn borrow(theirs: &Arc<CudaStream>) -> tilewright::Result<Stream> {
    /// Keyed by GPU and handle. The wrapper comes first, so it is dropped before the stream that it borrows.
    type Streams = HashMap<(usize, usize), (Stream, Arc<CudaStream>)>;
    thread_local! {
        /// candle's default handle names a different stream on each thread.
        static STREAMS: RefCell<Streams> = RefCell::default();
    }
    let (ordinal, handle) = (theirs.context().ordinal(), theirs.cu_stream() as usize);
    STREAMS.with_borrow_mut(|streams| match streams.entry((ordinal, handle)) {
        Entry::Occupied(known) => Ok(known.get().0.clone()),
        Entry::Vacant(new) => {
            // SAFETY: candle uses the primary context, and the map keeps its stream alive.
            let ours = unsafe { Stream::from_raw(&Device::cuda(ordinal)?, handle) }?;
            Ok(new.insert((ours, theirs.clone())).0.clone())
        }
    })
}
