//! A GEMM of MXFP8, MXFP4 or NVFP4 as the reference reads it: with fp8 operands, and `f32` scales that are not tiled.

use tilewright_dsl::tile::microscales::scale_offset;

use crate::device::Tensor;
use crate::error::Result;
use crate::launch::TiledScales;
use crate::ops::gemm::Gemm;
use crate::{DType, ScaleBlock, e4m3};

/// The e4m3 codes of fp4's eight magnitudes: 0, 0.5, 1, 1.5, 2, 3, 4 and 6.
pub(crate) const FP4_AS_E4M3: [u8; 8] = [0x00, 0x30, 0x38, 0x3C, 0x40, 0x44, 0x48, 0x4C];

/// Copies of A and B and of their scales, which the host decodes.
pub(crate) struct Unpacked {
    pub operands: [Tensor; 2],
    /// Each has the axes of its operand, in the same order.
    pub scales: [Tensor<f32>; 2],
}

/// `matrix` has K last.
fn unpacked(matrix: &Tensor) -> Result<Tensor> {
    if matrix.dtype() != DType::U8 {
        return Ok(matrix.clone());
    }
    let widen = |code: u8| FP4_AS_E4M3[usize::from(code & 7)] | (code & 8) << 4;
    let codes: Vec<u8> = matrix.to_bytes()?.into_iter().flat_map(|pair| [widen(pair), widen(pair >> 4)]).collect();
    let mut shape = matrix.shape().to_vec();
    shape.iter_mut().rev().take(1).for_each(|k| *k *= 2);
    matrix.device().upload_bytes(DType::E4M3, &codes, shape)
}

fn decoded(scales: &TiledScales) -> Result<Tensor<f32>> {
    let (bytes, [planes, bands, band_bytes]) = (scales.tiles.to_vec()?, scales.tiles.extents());
    let value = |index: usize| {
        let (line, block) = (index / scales.blocks, index % scales.blocks);
        let offset = scale_offset((scales.first_row + line % scales.rows) as u32, block as u32, band_bytes as u64);
        match (scales.block, bytes[line / scales.rows * bands * band_bytes + offset as usize]) {
            (ScaleBlock::Nv, code) => e4m3::from_bits(code).to_f32().abs(),
            (_, u8::MAX) => f32::NAN,
            (_, exponent) => 2f64.powi(i32::from(exponent) - 127) as f32,
        }
    };
    let values: Vec<f32> = (0..planes * scales.rows * scales.blocks).map(value).collect();
    scales.tiles.device().upload(&values, scales.shape())
}

impl Unpacked {
    /// For A\[M, K\], B\[K, N\] and their scales.
    pub fn new([a, b]: [&Tensor; 2], [of_a, of_b]: [&TiledScales; 2]) -> Result<Self> {
        Ok(Self { operands: [unpacked(a)?, unpacked(&b.t())?.t()], scales: [decoded(of_a)?, decoded(of_b)?.t()] })
    }

    /// `None` unless `gemm` has tiled scales.
    pub(super) fn of(gemm: &Gemm<'_>) -> Result<Option<Self>> {
        gemm.tiled_scales.map(|scales| Self::new([gemm.a, gemm.b], scales)).transpose()
    }

    /// `gemm` on these copies. It keeps its tiled scales, which say how long a block is.
    pub(super) fn replace_in<'a>(&'a self, gemm: &Gemm<'a>) -> Gemm<'a> {
        let ([a, b], scales) = (&self.operands, self.scales.each_ref().map(Tensor::as_any));
        Gemm { a, b, block_scales: Some(scales), ..*gemm }
    }
}
