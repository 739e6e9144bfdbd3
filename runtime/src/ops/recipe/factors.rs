//! Two scaled matrices as the operands and scales of an ordinary GEMM.

use super::{Scaled, Scales};
use crate::DType;
use crate::device::{Stream, Tensor};
use crate::error::{Error, Result};

/// Each row of a dequantised bf16 copy starts on an L2 cache line.
const LINE_BYTES: usize = 128;

/// The operands of a GEMM, and their per-tensor and block scales. Operands and block scales have K as the last axis.
#[doc(hidden)]
pub struct Factors {
    pub operands: [Tensor; 2],
    pub scales: Option<[Tensor<f32>; 2]>,
    pub blocks: Option<[Tensor<f32>; 2]>,
}

fn kind(scales: &Scales) -> &'static str {
    match scales {
        Scales::Tensor(_) => "one scale",
        Scales::Lines(_) | Scales::Squares(_) => "a scale for every 128 values",
        Scales::Mx(_) => "MXFP8's scales",
        Scales::Nv { .. } => "NVFP4's scales",
    }
}

/// Checks that A and B have the same kind of scales, and that both or neither have the Hadamard transform.
pub(super) fn check([a, b]: [&Scaled; 2]) -> Result<()> {
    let reason = if kind(&a.scales) != kind(&b.scales) {
        format!("has {}, but A has {}; quantise both by one recipe", kind(&b.scales), kind(&a.scales))
    } else if a.is_transformed != b.is_transformed {
        "and A must both have the Hadamard transform, or neither; it is in the columnwise copies of x and dy".to_owned()
    } else {
        return Ok(());
    };
    Err(Error::BadArgument { kernel: "ScaledGemm", argument: "B".to_owned(), reason })
}

impl Scaled {
    pub(super) fn is_emulated(&self) -> bool {
        matches!(self.scales, Scales::Mx(_) | Scales::Nv { .. })
    }

    fn widened_pitch_bytes(&self) -> usize {
        (2 * self.len).next_multiple_of(LINE_BYTES)
    }

    /// The bytes of the matrix's bf16 copy, or 0 if its format is not emulated.
    pub(super) fn widened_bytes(&self) -> usize {
        let [planes, rows, _] = self.data.extents();
        if self.is_emulated() { planes.saturating_mul(rows).saturating_mul(self.widened_pitch_bytes()) } else { 0 }
    }

    fn widened(&self, workspace: &Tensor<u8>, offset_bytes: usize) -> Result<Tensor> {
        let (shape, pitch) = (self.shape(), self.widened_pitch_bytes() / 2);
        let strides = [self.data.extents()[1] * pitch, pitch, 1];
        workspace.reinterpret(DType::BF16, &shape, &strides[3 - shape.len()..], offset_bytes)
    }
}

impl Factors {
    /// For an emulated format, queues the dequantisation to bf16 into the stream's workspace, which the result holds.
    pub fn new(both: [&Scaled; 2], stream: &Stream) -> Result<Self> {
        let factors = Self::unfilled(both, stream)?;
        factors.fill(both, stream).map(|()| factors)
    }

    pub(super) fn unfilled([a, b]: [&Scaled; 2], stream: &Stream) -> Result<Self> {
        check([a, b])?;
        let operands = if a.is_emulated() {
            let workspace = stream.workspace(a.widened_bytes().saturating_add(b.widened_bytes()).max(LINE_BYTES))?;
            [a.widened(&workspace, 0)?, b.widened(&workspace, a.widened_bytes())?]
        } else {
            [a.data.clone(), b.data.clone()]
        };
        let scales = a.scales.of_tensor().zip(b.scales.of_tensor()).map(|(a, b)| [a.clone(), b.clone()]);
        let blocks = match (&a.scales, &b.scales) {
            (Scales::Lines(a) | Scales::Squares(a), Scales::Lines(b) | Scales::Squares(b)) => {
                Some([a.clone(), b.clone()])
            }
            _ => None,
        };
        Ok(Self { operands, scales, blocks })
    }

    pub(super) fn fill(&self, both: [&Scaled; 2], stream: &Stream) -> Result<()> {
        let mut emulated = both.into_iter().zip(&self.operands).filter(|(scaled, _)| scaled.is_emulated());
        emulated.try_for_each(|(scaled, to)| scaled.queue_widening(stream, to, false))
    }

    /// Transposes one operand, with its block scales.
    #[must_use]
    pub fn transposed(mut self, operand: usize) -> Self {
        self.operands[operand] = self.operands[operand].t();
        self.blocks.iter_mut().for_each(|blocks| blocks[operand] = blocks[operand].t());
        self
    }
}
