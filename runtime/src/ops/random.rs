//! Random tensors, made on the device.

use tilewright_dsl::{DisjointSlice, SafeKernel};
use tilewright_kernels::random::normal;

use crate::device::{Device, Tensor};
use crate::error::{Error, Result};
use crate::launch::Grid;
use crate::{DType, Element, bf16, e4m3, e5m2, f16};

/// The threads that fill one SM. The grid is capped at this, and each thread generates many values.
const THREADS_AN_SM: usize = 2048;

impl Device {
    /// A row-major tensor of standard normal values, rounded to a float type of up to 32 bits.
    ///
    /// Element `i` depends only on `seed` and `i`, and has the same bits on every device.
    pub fn random(&self, dtype: DType, shape: impl AsRef<[usize]>, seed: u64) -> Result<Tensor> {
        let fill = match dtype {
            DType::F32 => fill::<f32>,
            DType::F16 => fill::<f16>,
            DType::BF16 => fill::<bf16>,
            DType::E4M3 => fill::<e4m3>,
            DType::E5M2 => fill::<e5m2>,
            _ => {
                let reason = format!("it makes f32, f16, bf16, e4m3 or e5m2, not {dtype}");
                return Err(Error::BadKernel { kernel: "normal", reason });
            }
        };
        let tensor = self.empty(dtype, shape)?;
        fill(&tensor, seed)?;
        Ok(tensor)
    }
}

fn fill<T: Element>(tensor: &Tensor, seed: u64) -> Result<()>
where
    normal<T>: SafeKernel<Parameters = (DisjointSlice<T>, u64)>,
{
    let device = tensor.device();
    let threads = tensor.len().min(device.description().sm_count as usize * THREADS_AN_SM);
    device.kernel::<normal<T>>()?.launch(Grid::covering(threads), (tensor, seed))
}
