//! Two scaled matrices as the operands and scales of an ordinary GEMM.

use super::{Scaled, Scales};
use crate::device::{Stream, Tensor};
use crate::error::{Error, Result};
use crate::launch::TiledScales;
use crate::ops::gemm::{Gemm, GroupedGemm, has_variant};
use crate::ops::tiled_scales;
use crate::{DType, GroupAxis, ScaleBlock};

/// Each row of a dequantised bf16 copy, and each buffer in the workspace, starts on an L2 cache line.
const LINE_BYTES: usize = 128;

/// How two scaled matrices reach the tensor cores.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// As fp8, with any block scales applied in registers.
    Fp8,
    /// As MXFP8 or NVFP4. Scales that are not tiled yet are tiled first.
    Native,
    /// As copies in bf16.
    Emulated,
}

impl Route {
    /// The route of a GEMM with these groups. Groups along K are native only if a quantiser has padded them.
    pub fn of([a, b]: [&Scaled; 2], groups: Option<GroupAxis>, portable: bool) -> Self {
        let Some(block) = a.scales.microscaling() else { return Self::Fp8 };
        let (card, inputs) = (a.data.device().description(), (a.data.dtype(), b.data.dtype()));
        // A difference in K is left for the bf16 GEMM to report, as packing could hide it.
        let fits = a.len == b.len && (groups != Some(GroupAxis::K) || a.padding.is_some());
        if fits && !portable && has_variant(card, inputs, block, groups) { Self::Native } else { Self::Emulated }
    }
}

/// The operands of a GEMM, and their per-tensor and block scales. Operands and block scales have K as the last axis.
#[doc(hidden)]
pub struct Factors {
    pub operands: [Tensor; 2],
    pub scales: Option<[Tensor<f32>; 2]>,
    blocks: Option<[Tensor<f32>; 2]>,
    tiled: Option<[TiledScales; 2]>,
    /// Where tiled scales are untiled, on their way to a bf16 copy.
    untiled: [Option<Tensor>; 2],
    pub route: Route,
}

fn kind(scales: &Scales) -> &'static str {
    match (scales, scales.microscaling()) {
        (Scales::Tensor(_), _) => "one scale",
        (_, None) => "a scale for every 128 values",
        (_, Some(ScaleBlock::Mx)) => "MXFP8's scales",
        _ => "NVFP4's scales",
    }
}

/// Checks that A and B have the same kind of scales, and that both or neither have the Hadamard transform.
fn check([a, b]: [&Scaled; 2]) -> Result<()> {
    let reason = if kind(&a.scales) != kind(&b.scales) {
        format!("has {}, but A has {}; quantise both by one recipe", kind(&b.scales), kind(&a.scales))
    } else if a.is_transformed != b.is_transformed {
        "and A must both have the Hadamard transform, or neither; it is in the columnwise copies of x and dy".to_owned()
    } else {
        return Ok(());
    };
    Err(Error::BadArgument { kernel: "ScaledGemm", argument: "B".to_owned(), reason })
}

fn bytes_of(shape: &[usize]) -> usize {
    let bytes = shape.iter().fold(1, |bytes: usize, &size| bytes.saturating_mul(size));
    bytes.checked_next_multiple_of(LINE_BYTES).unwrap_or(usize::MAX)
}

fn row_major(workspace: &Tensor<u8>, dtype: DType, shape: &[usize], offset_bytes: usize) -> Result<Tensor> {
    workspace.reinterpret(dtype, [shape.iter().product()], [1], offset_bytes)?.reshape(shape)
}

impl Scaled {
    fn widened_pitch_bytes(&self) -> usize {
        (2 * self.len).next_multiple_of(LINE_BYTES)
    }

    /// The workspace that the matrix needs on `route`: for a bf16 copy, and for its scales in the other layout.
    pub(super) fn workspace_bytes(&self, route: Route) -> [usize; 2] {
        let [planes, rows, _] = self.data.extents();
        match route {
            Route::Fp8 => [0; 2],
            Route::Native => {
                [0, self.scales.of_blocks().map_or(0, |(it, _)| bytes_of(&TiledScales::tiled_shape(it.shape())))]
            }
            Route::Emulated => [
                bytes_of(&[planes, rows, self.widened_pitch_bytes()]),
                self.scales.tiled().map_or(0, |tiled| bytes_of(&tiled.shape())),
            ],
        }
    }

    fn widened(&self, workspace: &Tensor<u8>, offset_bytes: usize) -> Result<Tensor> {
        let (shape, pitch) = (self.shape(), self.widened_pitch_bytes() / 2);
        let strides = [self.data.extents()[1] * pitch, pitch, 1];
        workspace.reinterpret(DType::BF16, &shape, &strides[3 - shape.len()..], offset_bytes)
    }
}

impl Factors {
    /// Queues any copies that `route` needs into the stream's workspace, which the result holds.
    pub fn new(both: [&Scaled; 2], route: Route, stream: &Stream) -> Result<Self> {
        let factors = Self::unfilled(both, route, stream)?;
        factors.fill(both, stream).map(|()| factors)
    }

    pub(super) fn unfilled(both @ [a, b]: [&Scaled; 2], route: Route, stream: &Stream) -> Result<Self> {
        check(both)?;
        let mut factors = Self {
            operands: both.map(|scaled| scaled.data.clone()),
            scales: a.scales.of_tensor().zip(b.scales.of_tensor()).map(|(a, b)| [a.clone(), b.clone()]),
            blocks: match (&a.scales, &b.scales) {
                (Scales::Lines(a) | Scales::Squares(a), Scales::Lines(b) | Scales::Squares(b)) => {
                    Some([a.clone(), b.clone()])
                }
                _ => None,
            },
            tiled: a
                .scales
                .tiled()
                .zip(b.scales.tiled())
                .filter(|_| route == Route::Native)
                .map(|(a, b)| [a.clone(), b.clone()]),
            untiled: [None, None],
            route,
        };
        if route == Route::Fp8 || factors.tiled.is_some() {
            return Ok(factors);
        }
        let sizes = both.map(|scaled| scaled.workspace_bytes(route));
        let before =
            |buffer: usize| sizes.as_flattened()[..buffer].iter().fold(0, |sum: usize, &it| sum.saturating_add(it));
        let workspace = stream.workspace(before(4).max(LINE_BYTES))?;
        let for_scales = |at: usize, dtype, shape: &[usize]| row_major(&workspace, dtype, shape, before(2 * at + 1));
        if route == Route::Native {
            let tiled = |at: usize| match both[at].scales.of_blocks() {
                Some((plain, _)) => {
                    TiledScales::over(plain.dtype(), plain.shape(), |shape| for_scales(at, DType::U8, shape))
                }
                None => Ok(both[at].scales.tiled().expect("its scales are plain or tiled").clone()),
            };
            factors.tiled = Some([tiled(0)?, tiled(1)?]);
        } else {
            for (at, scaled) in both.into_iter().enumerate() {
                factors.operands[at] = scaled.widened(&workspace, before(2 * at))?;
                factors.untiled[at] =
                    scaled.scales.tiled().map(|it| for_scales(at, it.dtype(), &it.shape())).transpose()?;
            }
        }
        Ok(factors)
    }

    /// Loads the kernels that [`fill`](Self::fill) will launch.
    pub(super) fn load(both: [&Scaled; 2], route: Route) -> Result<()> {
        for scaled in both {
            if route == Route::Emulated {
                scaled.widening(false)?;
            }
            if scaled.workspace_bytes(route)[1] > 0 {
                tiled_scales::kernels()[usize::from(route == Route::Emulated)].load(scaled.data.device(), false)?;
            }
        }
        Ok(())
    }

    pub(super) fn fill(&self, both: [&Scaled; 2], stream: &Stream) -> Result<()> {
        for (at, scaled) in both.into_iter().enumerate() {
            if let Some((tiled, (plain, _))) = self.tiled.as_ref().zip(scaled.scales.of_blocks()) {
                tiled[at].queue_from(stream, plain)?;
            } else if let Some((plain, tiled)) = self.untiled[at].as_ref().zip(scaled.scales.tiled()) {
                tiled.queue_into(stream, plain)?;
                scaled.with_untiled(plain)?.queue_widening(stream, &self.operands[at], false)?;
            } else if self.route == Route::Emulated {
                scaled.queue_widening(stream, &self.operands[at], false)?;
            }
        }
        Ok(())
    }

    /// Transposes one operand, with its block scales. Tiled scales always have K last.
    #[must_use]
    pub fn transposed(mut self, operand: usize) -> Self {
        self.operands[operand] = self.operands[operand].t();
        self.blocks.iter_mut().for_each(|blocks| blocks[operand] = blocks[operand].t());
        self
    }

    /// Gives every kind of scale to a GEMM of the operands.
    pub fn scale<'a>(&'a self, gemm: Gemm<'a>) -> Gemm<'a> {
        let gemm = self.scales.as_ref().map_or(gemm, |[a, b]| gemm.scales(a, b));
        let gemm = self.blocks.as_ref().map_or(gemm, |[a, b]| gemm.block_scales(a, b));
        self.tiled.as_ref().map_or(gemm, |[a, b]| gemm.tiled_scales(a, b))
    }

    /// As [`scale`](Self::scale), for a grouped GEMM.
    pub fn scale_groups<'a>(&'a self, gemm: GroupedGemm<'a>) -> GroupedGemm<'a> {
        let gemm = self.scales.as_ref().map_or(gemm, |[a, b]| gemm.scales(a, b));
        let gemm = self.blocks.as_ref().map_or(gemm, |[a, b]| gemm.block_scales(a, b));
        self.tiled.as_ref().map_or(gemm, |[a, b]| gemm.tiled_scales(a, b))
    }
}
