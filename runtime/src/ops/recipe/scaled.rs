//! A matrix in low precision, with its scales.

use std::ops::Range;

use super::RowGroups;
use crate::device::Tensor;
use crate::error::{Error, Result};
use crate::launch::TiledScales;
use crate::{DType, ScaleBlock, e4m3};

/// The magnitudes of E2M1. The fourth bit of a code is its sign.
const E2M1: [f64; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];

/// The dequantisation scales of a matrix \[.., rows, K\], which multiply its elements. They may have any strides.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Scales {
    /// One scale for the whole tensor: \[1\].
    Tensor(Tensor<f32>),
    /// One for each 1x128 block: \[.., rows, ⌈K/128⌉\].
    Lines(Tensor<f32>),
    /// One for each 128x128 block: \[.., ⌈rows/128⌉, ⌈K/128⌉\].
    Squares(Tensor<f32>),
    /// One for each 1x32 block: \[.., rows, ⌈K/32⌉\]. Byte e stands for 2^(e - 127), and 255 for NaN.
    Mx(Tensor<u8>),
    /// NVFP4's two levels.
    Nv {
        /// One for each 1x16 block: \[.., rows, ⌈K/16⌉\].
        blocks: Tensor<e4m3>,
        /// One scale for the whole tensor: \[1\].
        tensor: Tensor<f32>,
    },
    /// Those of `Mx` or `Nv`, in the layout that Blackwell's tensor cores read. A quantiser writes them where those run.
    Tiled {
        /// The scales of the blocks.
        blocks: TiledScales,
        /// For NVFP4, one scale for the whole tensor: \[1\].
        tensor: Option<Tensor<f32>>,
    },
}

impl Scales {
    /// For MXFP8 and NVFP4, the kind of their blocks.
    pub(super) fn microscaling(&self) -> Option<ScaleBlock> {
        match self {
            Self::Mx(_) => Some(ScaleBlock::Mx),
            Self::Nv { .. } => Some(ScaleBlock::Nv),
            Self::Tiled { blocks, .. } => Some(blocks.block),
            _ => None,
        }
    }

    pub(super) fn tiled(&self) -> Option<&TiledScales> {
        if let Self::Tiled { blocks, .. } = self { Some(blocks) } else { None }
    }

    /// The blocks' scales, unless they are tiled, and the rows and columns of a block.
    pub(crate) fn of_blocks(&self) -> Option<(&Tensor, [usize; 2])> {
        match self {
            Self::Tensor(_) | Self::Tiled { .. } => None,
            Self::Lines(scales) => Some((scales.as_any(), [1, 128])),
            Self::Squares(scales) => Some((scales.as_any(), [128, 128])),
            Self::Mx(scales) => Some((scales.as_any(), [1, 32])),
            Self::Nv { blocks, .. } => Some((blocks.as_any(), [1, 16])),
        }
    }

    /// The per-tensor scale, if there is one.
    #[doc(hidden)]
    pub fn of_tensor(&self) -> Option<&Tensor<f32>> {
        match self {
            Self::Tensor(tensor) | Self::Nv { tensor, .. } => Some(tensor),
            Self::Tiled { tensor, .. } => tensor.as_ref(),
            _ => None,
        }
    }
}

/// A matrix \[rows, K\] in low precision, or a batch of them. Its blocks run along K, a GEMM's reduction axis.
///
/// Clones are cheap, and share the memory.
#[derive(Clone, Debug)]
pub struct Scaled {
    pub(crate) data: Tensor,
    pub(crate) scales: Scales,
    /// K, in values. NVFP4 packs two values in each element of `data`.
    pub(crate) len: usize,
    pub(crate) is_transformed: bool,
    /// The groups along K, if each is padded with zeros.
    pub(super) padding: Option<RowGroups>,
}

impl Scaled {
    /// A matrix that was quantised elsewhere. `data` is e4m3 or e5m2 \[.., rows, K\]. With [`Scales::Nv`] it is `u8`
    /// \[.., rows, K / 2\], and an even column lies in the low four bits.
    pub fn new<T>(data: &Tensor<T>, scales: Scales) -> Result<Self> {
        let (data, is_packed) = (data.erase(), scales.microscaling() == Some(ScaleBlock::Nv));
        let (&[_, cols] | &[_, _, cols]) = data.shape() else {
            return Err(Error::shape(format!("scaled data is [rows, K] or [G, rows, K], not {:?}", data.shape())));
        };
        if if is_packed { data.dtype() != DType::U8 } else { !data.dtype().is_fp8() } {
            let expected = if is_packed { DType::U8 } else { DType::E4M3 };
            return Err(Error::WrongDType { expected, found: data.dtype() });
        }
        let len = if is_packed { cols.saturating_mul(2) } else { cols };
        let scaled = Self { data, scales, len, is_transformed: false, padding: None };
        scaled.check_scales().map(|()| scaled)
    }

    fn check_scales(&self) -> Result<()> {
        let shape = self.shape();
        if let Some(tensor) = self.scales.of_tensor().filter(|tensor| tensor.len() != 1) {
            return Err(Error::shape(format!("a tensor's scale is one value, not {:?}", tensor.shape())));
        }
        if let Scales::Tiled { blocks, tensor } = &self.scales
            && tensor.is_some() != (blocks.block == ScaleBlock::Nv)
        {
            return Err(Error::shape("NVFP4 has a scale for the whole tensor, and MXFP8 has none".to_owned()));
        }
        let plain = self.scales.of_blocks().map(|(scales, block)| (scales.shape().to_vec(), block));
        let tiled = self.scales.tiled().map(|scales| (scales.shape(), [1, scales.block.depth() as usize]));
        if let Some((found, [tall, long])) = plain.or(tiled) {
            let (mut expected, rows) = (shape.clone(), shape.len() - 2);
            (expected[rows], expected[rows + 1]) = (shape[rows].div_ceil(tall), self.len.div_ceil(long));
            if found != expected {
                return Err(Error::shape(format!(
                    "{shape:?} in blocks of {tall}x{long} has scales of shape {expected:?}, not {found:?}"
                )));
            }
        }
        self.data.device().require("a scale", self.tensors().all(|tensor| tensor.device() == self.data.device()))
    }

    /// The quantised elements.
    pub fn data(&self) -> &Tensor {
        &self.data
    }

    /// The dequantisation scales.
    pub fn scales(&self) -> &Scales {
        &self.scales
    }

    /// \[rows, K\] or \[G, rows, K\], in values. If it [is transformed](Self::is_transformed), K is the source's
    /// rounded up to a multiple of 16, as the transform spreads the last values over a whole block.
    pub fn shape(&self) -> Vec<usize> {
        let outer = &self.data.shape()[..self.data.shape().len() - 1];
        [outer, &[self.len]].concat()
    }

    /// Whether every 16 values along K went through the Hadamard transform, which cancels if both GEMM operands did.
    pub fn is_transformed(&self) -> bool {
        self.is_transformed
    }

    /// The same matrix, with `blocks` in place of its tiled scales.
    pub(super) fn with_untiled(&self, blocks: &Tensor) -> Result<Self> {
        let scales = match self.scales.of_tensor() {
            Some(tensor) => Scales::Nv { blocks: blocks.typed()?, tensor: tensor.clone() },
            None => Scales::Mx(blocks.typed()?),
        };
        Ok(Self { scales, ..self.clone() })
    }

    /// The same matrix, with a row-major copy of its scales if they are [tiled](Scales::Tiled).
    pub fn untiled(&self) -> Result<Self> {
        self.scales.tiled().map_or_else(|| Ok(self.clone()), |tiled| self.with_untiled(&tiled.untiled()?))
    }

    /// The exact dequantised values, in row-major order. The Hadamard transform is not undone.
    pub fn to_f64(&self) -> Result<Vec<f64>> {
        if self.scales.tiled().is_some() {
            return self.untiled()?.to_f64();
        }
        let [_, rows, cols] = self.data.extents();
        let mut values = if self.data.dtype() == DType::U8 {
            let value = |code: u8| E2M1[usize::from(code & 7)] * if code & 8 == 0 { 1.0 } else { -1.0 };
            let bytes = self.data.to_bytes()?;
            let lines = bytes.chunks(cols.max(1));
            lines.flat_map(|line| (0..self.len).map(move |k| value(line[k / 2] >> (k % 2 * 4)))).collect()
        } else {
            self.data.to_f64()?
        };
        if let Some((scales, [tall, long])) = self.scales.of_blocks() {
            let (mut factors, [_, down, across]) = (scales.to_f64()?, scales.extents());
            if scales.dtype() == DType::U8 {
                factors.iter_mut().for_each(|e| *e = if *e == 255.0 { f64::NAN } else { 2f64.powi(*e as i32 - 127) });
            }
            for (line, values) in values.chunks_mut(self.len.max(1)).enumerate() {
                let factors = &factors[(line / rows * down + line % rows / tall) * across..];
                values.iter_mut().enumerate().for_each(|(k, value)| *value *= factors[k / long]);
            }
        }
        if let Some(tensor) = self.scales.of_tensor() {
            let factors = tensor.to_f64()?;
            if factors.len() != 1 && factors.len() != self.data.extents()[0] {
                return Err(Error::shape(
                    "cannot dequantise: each row group has its own scale, and only a GEMM knows their sizes".to_owned(),
                ));
            }
            let each = (values.len() / factors.len()).max(1);
            values.iter_mut().enumerate().for_each(|(at, value)| *value *= factors[at / each]);
        }
        Ok(values)
    }

    /// The data and the scales.
    #[doc(hidden)]
    pub fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        let tiles = self.scales.tiled().map(|scales| scales.tiles.as_any());
        let scales =
            [self.scales.of_blocks().map(|(scales, _)| scales).or(tiles), self.scales.of_tensor().map(Tensor::as_any)];
        std::iter::once(&self.data).chain(scales.into_iter().flatten())
    }

    /// A view of a range of rows. With 128x128 scale blocks, the range must start at a multiple of 128.
    pub fn rows(&self, rows: Range<usize>) -> Result<Self> {
        let axis = self.data.shape().len() - 2;
        let data = self.data.narrow(axis, rows.clone())?;
        let scales = match &self.scales {
            Scales::Tensor(tensor) => Scales::Tensor(tensor.clone()),
            Scales::Lines(scales) => Scales::Lines(scales.narrow(axis, rows)?),
            Scales::Squares(_) if !rows.start.is_multiple_of(128) => {
                return Err(Error::shape(format!(
                    "rows {rows:?} start inside a 128x128 scale block; start at a multiple of 128"
                )));
            }
            Scales::Squares(scales) => Scales::Squares(scales.narrow(axis, rows.start / 128..rows.end.div_ceil(128))?),
            Scales::Mx(scales) => Scales::Mx(scales.narrow(axis, rows)?),
            Scales::Nv { blocks, tensor } => Scales::Nv { blocks: blocks.narrow(axis, rows)?, tensor: tensor.clone() },
            Scales::Tiled { blocks, tensor } => Scales::Tiled { blocks: blocks.rows(rows)?, tensor: tensor.clone() },
        };
        Ok(Self { data, scales, ..self.clone() })
    }

    /// A view of the first `rows` rows, or of all rows if there are fewer.
    #[doc(hidden)]
    pub fn top(&self, rows: usize) -> Result<Self> {
        self.rows(0..rows.min(self.data.shape()[0]))
    }
}

impl Scales {
    /// The index of this kind of scale in the tables of kernels.
    pub(super) fn kind(&self) -> usize {
        use tilewright_kernels::quantize::cast::{MX, NV, PER_BLOCK, PER_TENSOR};
        let kind = match self {
            Self::Tensor(_) => PER_TENSOR,
            Self::Lines(_) | Self::Squares(_) => PER_BLOCK,
            _ if self.microscaling() == Some(ScaleBlock::Mx) => MX,
            _ => NV,
        };
        kind as usize
    }
}
