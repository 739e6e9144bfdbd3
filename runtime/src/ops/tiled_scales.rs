//! Makes [`TiledScales`] from scales of any strides, and the reverse.

use std::ops::Range;

use tilewright_dsl::tile::microscales::{TILE_BYTES, TILE_ROWS, WORD_SCALES};
use tilewright_kernels::tiled_scales::{THREADS, tile_scales, untile_scales};

use crate::device::{Stream, Tensor};
use crate::error::{Error, Result};
use crate::launch::{AnyKernel, Grid, MAX_EXTENT, TiledScales, Value};
use crate::{DType, ScaleBlock};

/// The kernel that tiles scales, and the one that undoes that.
pub(crate) fn kernels() -> [&'static AnyKernel; 2] {
    [AnyKernel::of::<tile_scales>(), AnyKernel::of::<untile_scales>()]
}

fn bytes_of(scales: &Tensor) -> Result<Tensor> {
    scales.reinterpret(DType::U8, scales.shape(), scales.strides(), 0)
}

impl TiledScales {
    /// Tiles a copy of `scales`, which is \[.., rows, blocks along K\] with any strides. For B, its rows are B's columns.
    ///
    /// The type gives the format. A `u8` e stands for 2^(e - 127), or for NaN if it is 255, and scales 32 values: MXFP8 and
    /// MXFP4. An `e4m3` scales 16 values, and its sign is ignored: NVFP4.
    pub fn new<T>(scales: &Tensor<T>) -> Result<Self> {
        let (scales, stream) = (scales.as_any(), scales.device().stream());
        let tiled = Self::over(scales.dtype(), scales.shape(), |shape| stream.empty(DType::U8, shape))?;
        tiled.queue_from(&stream, scales).map(|()| tiled)
    }

    /// Unwritten tiles for scales of this type and shape, in the bytes that `allocate` returns for a shape.
    #[doc(hidden)]
    pub fn over(dtype: DType, shape: &[usize], allocate: impl FnOnce(&[usize]) -> Result<Tensor>) -> Result<Self> {
        let block = match dtype {
            DType::U8 => ScaleBlock::Mx,
            DType::E4M3 => ScaleBlock::Nv,
            found => return Err(Error::WrongDType { expected: DType::U8, found }),
        };
        let (&[rows, blocks] | &[_, rows, blocks]) = shape else {
            return Err(Error::shape(format!("block scales are [rows, blocks] or [G, rows, blocks], not {shape:?}")));
        };
        let tiled = Self::tiled_shape(shape);
        let count = tiled.iter().fold(1, |count: usize, &size| count.saturating_mul(size)) / TILE_BYTES as usize;
        if tiled.iter().chain([&rows, &count]).any(|&size| size > MAX_EXTENT) {
            let limit = format!("{MAX_EXTENT} rows, tiles, or bytes in a row of tiles");
            return Err(Error::TooLarge { what: format!("a tensor of {shape:?} block scales"), limit });
        }
        Ok(Self { tiles: allocate(&tiled)?.typed()?, block, first_row: 0, rows, blocks })
    }

    /// The shape of the tiles' bytes, for scales of \[.., rows, blocks\].
    pub(crate) fn tiled_shape(shape: &[usize]) -> Vec<usize> {
        let (batch, [rows, blocks]) = shape.split_last_chunk().expect("scales have two axes or three");
        let band_bytes = blocks.div_ceil(WORD_SCALES as usize).saturating_mul(TILE_BYTES as usize);
        [batch, &[rows.div_ceil(TILE_ROWS as usize), band_bytes]].concat()
    }

    /// The type of the scales when they are not tiled.
    pub(crate) fn dtype(&self) -> DType {
        if self.block == ScaleBlock::Nv { DType::E4M3 } else { DType::U8 }
    }

    /// Whether the tiles have bytes that are no row's scales.
    pub(crate) fn has_padding(&self) -> bool {
        self.tiles.len() != self.shape().iter().product::<usize>()
    }

    /// A view of the scales of a range of rows.
    pub fn rows(&self, rows: Range<usize>) -> Result<Self> {
        if rows.start > rows.end || rows.end > self.rows {
            return Err(Error::shape(format!("rows {rows:?} are not among the {} that have scales", self.rows)));
        }
        Ok(Self { first_row: self.first_row + rows.start, rows: rows.len(), ..self.clone() })
    }

    /// A row-major copy of the scales, of the type and shape that [`new`](Self::new) takes.
    pub fn untiled(&self) -> Result<Tensor> {
        let stream = self.tiles.device().stream();
        let scales = stream.empty(self.dtype(), self.shape())?;
        self.queue_into(&stream, &scales).map(|()| scales)
    }

    fn grid(&self) -> Option<Grid> {
        Some(Grid::new([(self.tiles.len() / TILE_BYTES as usize) as u32], [THREADS]))
    }

    /// Queues the copy of `scales` into these tiles.
    pub(crate) fn queue_from(&self, stream: &Stream, scales: &Tensor) -> Result<()> {
        kernels()[0].run(stream, self.grid(), &[(&bytes_of(scales)?).into(), self.tiles.as_any().into()])
    }

    /// Queues the copy of these tiles into `scales`.
    pub(crate) fn queue_into(&self, stream: &Stream, scales: &Tensor) -> Result<()> {
        let (tiles, first_row) = (self.tiles.as_any().into(), Value::Word(self.first_row as u64));
        kernels()[1].run(stream, self.grid(), &[tiles, first_row, (&bytes_of(scales)?).into()])
    }
}
