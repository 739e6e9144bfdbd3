//! Runs a batch on the GPU, through the driver alone.

use std::ffi::{CString, c_void};
use std::mem::MaybeUninit;
use std::sync::Arc;

use cudarc::driver::{CudaContext, result, sys};
use tilewright::{Device, DeviceName};
use tilewright_sim::Swizzle;

use crate::batch::{Batch, Case, Map, SHARED_BYTES, UNWRITTEN};

pub struct Hardware(Arc<CudaContext>);

#[repr(align(128))]
struct Encoded(MaybeUninit<sys::CUtensorMap>);

fn encode(map: &Map, address: u64) -> Encoded {
    use sys::CUtensorMapSwizzle::*;
    let swizzle = match map.swizzle {
        Swizzle::Bytes32 => CU_TENSOR_MAP_SWIZZLE_32B,
        Swizzle::Bytes64 => CU_TENSOR_MAP_SWIZZLE_64B,
        Swizzle::Bytes128 => CU_TENSOR_MAP_SWIZZLE_128B,
        _ => CU_TENSOR_MAP_SWIZZLE_NONE,
    };
    let element = sys::CUtensorMapDataType::CU_TENSOR_MAP_DATA_TYPE_UINT16;
    let interleave = sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE;
    let promotion = sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_NONE;
    let fill = sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;
    let (mut encoded, strides) = (Encoded(MaybeUninit::zeroed()), map.strides());
    let (to, rank, address) = (encoded.0.as_mut_ptr(), map.dims.len() as u32, address as *mut c_void);
    let (dims, strides, sizes, steps) = (map.dims.as_ptr(), strides.as_ptr(), &map.box_dims, map.steps.as_ptr());
    let side = |side: usize| map.corners.iter().flatten().map(|pair| pair[side]).collect::<Vec<_>>();
    let (lower, upper) = (side(0), side(1));
    // SAFETY: `to` points to a whole aligned map. The simulator has checked each array's length against `rank`.
    #[rustfmt::skip]
    let status = unsafe {
        match map.corners {
            Some(_) => sys::cuTensorMapEncodeIm2col(
                to, element, rank, address, dims, strides, lower.as_ptr(), upper.as_ptr(), sizes[0], sizes[1], steps,
                interleave, swizzle, promotion, fill,
            ),
            None => sys::cuTensorMapEncodeTiled(
                to, element, rank, address, dims, strides, sizes.as_ptr(), steps, interleave, swizzle, promotion, fill,
            ),
        }
    };
    status.result().unwrap();
    encoded
}

fn upload(bytes: &[u8]) -> u64 {
    // SAFETY: the copy writes `bytes.len()` bytes to a new allocation of that size.
    unsafe {
        let address = result::malloc_sync(bytes.len()).unwrap();
        result::memcpy_htod_sync(address, bytes).unwrap();
        address
    }
}

impl Hardware {
    /// Opens the GPU that `TILEWRIGHT_DEVICE` selects, if that is a Hopper GPU.
    pub fn open() -> Option<Self> {
        let device = Device::best().unwrap();
        let is_hopper = !device.description().is_simulated && device.description().compute_capability == (9, 0);
        let ordinal = if let Ok(DeviceName::Cuda(ordinal)) = DeviceName::from_env() { ordinal } else { 0 };
        is_hopper.then(|| Self(CudaContext::new(ordinal).unwrap()))
    }

    /// The output of each case. The cases run lazily, so a fault loses no earlier comparison.
    pub fn run<'a>(&self, batch: &'a Batch) -> impl Iterator<Item = Vec<u8>> + 'a {
        self.0.bind_to_thread().unwrap();
        let ptx = CString::new(batch.ptx()).unwrap();
        // SAFETY: `ptx` is a NUL-terminated string that outlives the call.
        let module = unsafe { result::module::load_data(ptx.as_ptr().cast()) };
        let (module, mut input) = (module.expect("the driver should be for CUDA 12.8 or later"), upload(&batch.input));
        batch.cases.iter().enumerate().map(move |(index, Case { body, blocks, threads, output_bytes, map, .. })| {
            let mut bytes = vec![UNWRITTEN; *output_bytes];
            let mut output = upload(&bytes);
            let mut map = map.as_ref().map_or(Encoded(MaybeUninit::zeroed()), |map| encode(map, input));
            let mut parameters = [(&raw mut input).cast(), (&raw mut output).cast(), map.0.as_mut_ptr().cast()];
            let (grid, block, name) =
                ((*blocks, 1, 1), (*threads, 1, 1), CString::new(format!("case_{index}")).unwrap());
            // SAFETY: `parameters` matches the entry's signature, and the simulator has found its accesses in bounds.
            let outcome = unsafe {
                let function = result::module::get_function(module, name).unwrap();
                result::launch_kernel(function, grid, block, SHARED_BYTES, result::stream::null(), &mut parameters)
                    .and_then(|()| result::memcpy_dtoh_sync(&mut bytes, output))
                    .and_then(|()| result::free_sync(output))
            };
            outcome.unwrap_or_else(|error| panic!("{error:?} in {body}"));
            bytes
        })
    }
}
