//! The part of `cublasLt.h` that the peer uses, as of CUDA 12 and 13.

use std::ffi::{c_int, c_void};
use std::path::PathBuf;
use std::ptr;
use std::sync::Arc;

use tilewright::{Accumulation, DType, Device, Error, Order, Result, Stream, Tensor};

use crate::peers::loading::{api, folders};

const WORKSPACE_BYTES: usize = 32 << 20;
const HEURISTICS: usize = 8;

const COMPUTE_32F: c_int = 68;
const REAL_32F: c_int = 0;
const DESC_TRANSA: c_int = 3;
const DESC_TRANSB: c_int = 4;
const DESC_A_SCALE_POINTER: c_int = 17;
const DESC_B_SCALE_POINTER: c_int = 18;
const DESC_FAST_ACCUM: c_int = 25;
const DESC_A_SCALE_MODE: c_int = 31;
const DESC_B_SCALE_MODE: c_int = 32;
const SCALE_1X128: c_int = 4;
const SCALE_128X128: c_int = 5;
const LAYOUT_BATCH_COUNT: c_int = 5;
const LAYOUT_BATCH_STRIDE: c_int = 6;
const PREF_MAX_WORKSPACE_BYTES: c_int = 1;

/// One of the library's opaque pointers, or a device address.
type Raw = usize;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Heuristic {
    algorithm: [u64; 8],
    workspace_bytes: usize,
    status: c_int,
    waves: f32,
    reserved: [c_int; 4],
}

fn failure(reason: String) -> Error {
    Error::library("cuBLASLt", reason)
}

api! {
    cublasLtGetVersion() -> usize;
    cublasLtCreate(*mut Raw) -> c_int;
    cublasLtDestroy(Raw) -> c_int;
    cublasLtMatmulDescCreate(*mut Raw, c_int, c_int) -> c_int;
    cublasLtMatmulDescSetAttribute(Raw, c_int, *const c_void, usize) -> c_int;
    cublasLtMatmulDescDestroy(Raw) -> c_int;
    cublasLtMatrixLayoutCreate(*mut Raw, c_int, u64, u64, i64) -> c_int;
    cublasLtMatrixLayoutSetAttribute(Raw, c_int, *const c_void, usize) -> c_int;
    cublasLtMatrixLayoutDestroy(Raw) -> c_int;
    cublasLtMatmulPreferenceCreate(*mut Raw) -> c_int;
    cublasLtMatmulPreferenceSetAttribute(Raw, c_int, *const c_void, usize) -> c_int;
    cublasLtMatmulPreferenceDestroy(Raw) -> c_int;
    cublasLtMatmulAlgoGetHeuristic(Raw, Raw, Raw, Raw, Raw, Raw, Raw, c_int, *mut Heuristic, *mut c_int) -> c_int;
    cublasLtMatmul(
        Raw, Raw, *const f32, Raw, Raw, Raw, Raw, *const f32, Raw, Raw, Raw, Raw, *const [u64; 8], Raw, usize, Raw
    ) -> c_int;
}

/// Calls a cuBLASLt function, and converts its status to a `Result`. The caller supplies the `unsafe` block.
macro_rules! call {
    ($api:expr, $name:ident($($argument:expr),* $(,)?)) => {
        match ($api.$name)($($argument),*) {
            0 => Ok(()),
            status => Err(failure(format!("{} failed with status {status}", stringify!($name)))),
        }
    };
}

/// A cuBLASLt handle or descriptor, and the function that destroys it.
struct Owned(Raw, unsafe extern "C" fn(Raw) -> c_int);

impl Drop for Owned {
    fn drop(&mut self) {
        if self.0 != 0 {
            // SAFETY: the pointer came from the matching constructor, and is not used again.
            unsafe { self.1(self.0) };
        }
    }
}

/// The library, started on one GPU.
pub(crate) struct CublasLt {
    api: Api,
    handle: Owned,
    workspace: Tensor,
    pub path: PathBuf,
    pub version: String,
}

/// The paths to try for cuBLASLt, the newest version first, without versions that the driver cannot run.
fn candidate_paths(driver_major: u32) -> Vec<PathBuf> {
    let folders = folders(&["CUDA_HOME", "CUDA_PATH"]);
    let name =
        |major| if cfg!(windows) { format!("cublasLt64_{major}.dll") } else { format!("libcublasLt.so.{major}") };
    let names = (12..=driver_major).rev().map(name).chain(["libcublasLt.so".to_owned()]);
    names.flat_map(|name| folders.iter().map(move |folder| folder.join(&name))).collect()
}

impl CublasLt {
    pub fn open(device: &Device) -> Result<Arc<Self>> {
        let (driver_major, _) = device.description().driver_version.ok_or_else(|| failure("it needs a GPU".into()))?;
        let found = candidate_paths(driver_major).into_iter().find_map(|path| Some((Api::load(&path).ok()?, path)));
        let (api, path) = found.ok_or_else(|| {
            failure("no libcublasLt was found; add its folder to LD_LIBRARY_PATH, or set CUDA_HOME".to_owned())
        })?;
        let _current = device.enter()?;
        let mut handle = Owned(0, api.cublasLtDestroy);
        // SAFETY: `cublasLtCreate` writes one pointer, to `handle.0`.
        let version = unsafe { call!(api, cublasLtCreate(&mut handle.0)).map(|()| (api.cublasLtGetVersion)()) }?;
        let version = format!("{}.{}.{}", version / 10_000, version / 100 % 100, version % 100);
        Ok(Arc::new(Self { api, handle, workspace: device.empty(DType::U8, [WORKSPACE_BYTES])?, path, version }))
    }

    /// The library's matrices are column-major, so it sees a row-major one as the transpose.
    fn layout(&self, matrix: &Tensor, order: Order) -> Result<Owned> {
        let dtype = match matrix.dtype() {
            DType::F32 => REAL_32F,
            DType::F16 => 2,
            DType::BF16 => 14,
            DType::E4M3 => 28,
            DType::E5M2 => 29,
            other => return Err(failure(format!("it is not set up for {other}"))),
        };
        let (inner, outer) = if order == Order::RowMajor { (2, 1) } else { (1, 2) };
        let (extents, strides) = (matrix.extents(), matrix.axis_strides());
        let (rows, cols, pitch) = (extents[inner], extents[outer], strides[outer]);
        let mut layout = Owned(0, self.api.cublasLtMatrixLayoutDestroy);
        // SAFETY: the constructor writes one pointer, to `layout.0`, and each attribute is passed with its length.
        unsafe {
            call!(self.api, cublasLtMatrixLayoutCreate(&mut layout.0, dtype, rows as u64, cols as u64, pitch as i64))?;
            let set = |attribute, value: &[u8]| {
                call!(
                    self.api,
                    cublasLtMatrixLayoutSetAttribute(layout.0, attribute, value.as_ptr().cast(), value.len())
                )
            };
            if extents[0] > 1 {
                set(LAYOUT_BATCH_COUNT, &(extents[0] as i32).to_ne_bytes())?;
                set(LAYOUT_BATCH_STRIDE, &(strides[0] as i64).to_ne_bytes())?;
            }
        }
        Ok(layout)
    }

    /// The heuristic's top algorithms for a row-major D = A B. cuBLASLt computes Dᵀ = Bᵀ Aᵀ, so its A is our B.
    ///
    /// `scales` are one value each, or else block scales as [`tilewright::Gemm::block_scales`] takes them.
    pub fn algorithms(
        self: &Arc<Self>,
        [a, b, d]: [&Tensor; 3],
        (a_order, b_order): (Order, Order),
        scales: Option<&[Tensor<f32>; 2]>,
        accumulation: Accumulation,
    ) -> Result<Vec<Algorithm>> {
        let _current = d.device().enter()?;
        let api = &self.api;
        let layouts = [self.layout(b, b_order)?, self.layout(a, a_order)?, self.layout(d, Order::RowMajor)?];
        let mut operation = Owned(0, api.cublasLtMatmulDescDestroy);
        let mut preference = Owned(0, api.cublasLtMatmulPreferenceDestroy);
        let (mut heuristics, mut count) = ([Heuristic::default(); HEURISTICS], 0);
        // SAFETY: each attribute is passed with its length, and `heuristics` has room for the `HEURISTICS` requested.
        unsafe {
            call!(api, cublasLtMatmulDescCreate(&mut operation.0, COMPUTE_32F, REAL_32F))?;
            let set = |attribute, value: &[u8]| {
                call!(api, cublasLtMatmulDescSetAttribute(operation.0, attribute, value.as_ptr().cast(), value.len()))
            };
            set(DESC_TRANSA, &i32::from(b_order == Order::ColMajor).to_ne_bytes())?;
            set(DESC_TRANSB, &i32::from(a_order == Order::ColMajor).to_ne_bytes())?;
            if let Some([a_scale, b_scale]) = scales {
                set(DESC_A_SCALE_POINTER, &b_scale.address().to_ne_bytes())?;
                set(DESC_B_SCALE_POINTER, &a_scale.address().to_ne_bytes())?;
                if b_scale.shape().len() == 2 {
                    let of_b = if b_scale.shape()[1] == b.shape()[1] { SCALE_1X128 } else { SCALE_128X128 };
                    set(DESC_A_SCALE_MODE, &of_b.to_ne_bytes())?;
                    set(DESC_B_SCALE_MODE, &SCALE_1X128.to_ne_bytes())?;
                }
            }
            if accumulation == Accumulation::Fast {
                set(DESC_FAST_ACCUM, &[1])?;
            }
            call!(api, cublasLtMatmulPreferenceCreate(&mut preference.0))?;
            let limit = WORKSPACE_BYTES as u64;
            let limit = ptr::from_ref(&limit).cast();
            call!(api, cublasLtMatmulPreferenceSetAttribute(preference.0, PREF_MAX_WORKSPACE_BYTES, limit, 8))?;
            let [first, second, output] = layouts.each_ref().map(|layout| layout.0);
            let (handle, wanted, results) = (self.handle.0, HEURISTICS as c_int, heuristics.as_mut_ptr());
            call!(
                api,
                cublasLtMatmulAlgoGetHeuristic(
                    handle,
                    operation.0,
                    first,
                    second,
                    output,
                    output,
                    preference.0,
                    wanted,
                    results,
                    &mut count
                )
            )?;
        }
        let scales = scales.into_iter().flatten().map(Tensor::erase).collect();
        let product = Arc::new(Product { library: self.clone(), operation, layouts, scales });
        let usable = heuristics.iter().take(count as usize).filter(|heuristic| heuristic.status == 0);
        Ok(usable
            .map(|heuristic| Algorithm { product: product.clone(), algorithm: heuristic.algorithm, beta: 0.0 })
            .collect())
    }
}

struct Product {
    operation: Owned,
    layouts: [Owned; 3],
    scales: Vec<Tensor>,
    library: Arc<CublasLt>,
}

/// One cuBLASLt algorithm for one GEMM.
#[derive(Clone)]
pub(crate) struct Algorithm {
    product: Arc<Product>,
    algorithm: [u64; 8],
    beta: f32,
}

impl Algorithm {
    /// Adds `beta` times what D holds to the product.
    pub fn with_beta(self, beta: f32) -> Self {
        Self { beta, ..self }
    }

    /// A, B and D must have the layouts that the algorithm was chosen for, and be 256-byte aligned.
    pub fn launch(&self, stream: &Stream, tensors: [&Tensor; 3]) -> Result<()> {
        let Self { product, algorithm, beta } = self.clone();
        let [a, b, d] = tensors.map(|tensor| tensor.address() as Raw);
        let queue = move |stream: Raw| {
            let CublasLt { api, handle, workspace, .. } = &*product.library;
            let [first, second, output] = product.layouts.each_ref().map(|layout| layout.0);
            let (operation, scratch) = (product.operation.0, workspace.address() as Raw);
            // SAFETY: the descriptors are live and match the tensors, which the stream keeps alive for the work.
            unsafe {
                call!(
                    api,
                    cublasLtMatmul(
                        handle.0,
                        operation,
                        &1.0,
                        b,
                        first,
                        a,
                        second,
                        &beta,
                        d,
                        output,
                        d,
                        output,
                        &algorithm,
                        scratch,
                        WORKSPACE_BYTES,
                        stream
                    )
                )
            }
        };
        let held = self.product.scales.iter().chain([&self.product.library.workspace]);
        stream.submit_foreign(&tensors.into_iter().chain(held).collect::<Vec<_>>(), queue)
    }
}
