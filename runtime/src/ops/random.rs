//! Random tensors, made on the device.

use tilewright_kernels::random::normal;

use crate::DType;
use crate::device::{Device, Tensor};
use crate::error::{Error, Result};
use crate::launch::{Grid, Value, for_float};

/// The threads that fill one SM. The grid is capped at this, and each thread generates many values.
const THREADS_AN_SM: usize = 2048;

impl Device {
    /// A row-major tensor of standard normal values, rounded to a float type of up to 32 bits.
    ///
    /// For `i8`, the bytes are those of random e4m3 values, which cover most of its range.
    ///
    /// Element `i` depends only on `seed` and `i`, and has the same bits on every device.
    pub fn random(&self, dtype: DType, shape: impl AsRef<[usize]>, seed: u64) -> Result<Tensor> {
        if matches!(dtype, DType::I8 | DType::U8) {
            let floats = self.random(DType::E4M3, shape, seed)?;
            return floats.reinterpret(dtype, floats.shape(), floats.strides(), 0);
        } else if !dtype.is_float() || dtype == DType::F64 {
            let reason = format!("it makes f32, f16, bf16, e4m3, e5m2, i8 or u8, not {dtype}");
            return Err(Error::BadKernel { kernel: "normal", reason });
        }
        let tensor = self.empty(dtype, shape)?;
        let grid = Grid::covering(tensor.len().min(self.description().sm_count as usize * THREADS_AN_SM));
        for_float!(normal, dtype).run(&self.stream(), Some(grid), &[(&tensor).into(), Value::Word(seed)])?;
        Ok(tensor)
    }
}
