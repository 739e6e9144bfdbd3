//! Dequantises a scaled matrix to bf16, for formats that the tensor cores cannot multiply.

use tilewright_dsl::Divisor;
use tilewright_kernels::quantize::tile::THREADS;
use tilewright_kernels::quantize::widen::{Encoding, TILE};

use super::Scaled;
use super::kernels::{self, check_extents, count_blocks};
use crate::device::{Function, Stream, Tensor};
use crate::error::{Error, Result};
use crate::launch::{Grid, Value};
use crate::{DType, bf16};

impl Scaled {
    /// Dequantises to bf16 as an emulated GEMM does: each element times its block's scale, with no per-tensor scale.
    #[doc(hidden)]
    pub fn widen(&self, portable: bool) -> Result<Tensor<bf16>> {
        let (stream, mut shape) = (self.data.device().stream(), self.shape());
        let last = shape.len() - 1;
        shape[last] = self.len.next_multiple_of(8);
        let to = stream.empty(DType::BF16, shape)?.narrow(last, ..self.len)?;
        self.queue_widening(&stream, &to, portable)?;
        to.typed()
    }

    /// Loads the dequantising kernel.
    pub(super) fn widening(&self, portable: bool) -> Result<Function> {
        kernels::widenings()[self.scales.kind()].load(self.data.device(), portable)
    }

    /// Dequantises into `to`, in one launch. It is fast if the rows of `to` start at multiples of 16 bytes.
    #[doc(hidden)]
    pub fn queue_widening(&self, stream: &Stream, to: &Tensor, portable: bool) -> Result<()> {
        if let Some(tiled) = self.scales.tiled() {
            let blocks = stream.empty(tiled.dtype(), tiled.shape())?;
            tiled.queue_into(stream, &blocks)?;
            return self.with_untiled(&blocks)?.queue_widening(stream, to, portable);
        }
        let [planes, rows, _] = self.data.extents();
        if to.dtype() != DType::BF16 {
            return Err(Error::WrongDType { expected: DType::BF16, found: to.dtype() });
        }
        if to.extents() != [planes, rows, self.len] {
            return Err(Error::shape(format!("shape {:?} cannot be dequantised into {:?}", self.shape(), to.shape())));
        }
        if to.is_empty() {
            return Ok(());
        }
        check_extents(to.shape())?;
        let (down, across) = (rows.div_ceil(TILE[0] as usize), self.len.div_ceil(TILE[1] as usize));
        let blocks = count_blocks([planes, down, across], to.shape())?;
        let scales = self.scales.of_blocks();
        let encoding = Encoding {
            across: Divisor::new(across as u32),
            down: Divisor::new(down as u32),
            tall_log: scales.map_or(0, |(_, [tall, _])| tall.ilog2()),
            is_e5m2: self.data.dtype() == DType::E5M2,
        };
        let data = self.data.reinterpret(DType::U8, self.data.shape(), self.data.strides(), 0)?;
        let values = [(&data).into(), scales.map(|(scales, _)| scales).into(), to.into(), Value::Data(&encoding)];
        let grid = Grid::new([blocks], [THREADS]);
        kernels::widenings()[self.scales.kind()].queue(stream, &self.widening(portable)?, Some(grid), &values)
    }
}
