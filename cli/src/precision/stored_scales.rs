//! How a GEMM applies the scales that are stored beside its operands.
//!
//! A scale that is constant along K multiplies the accumulator in the epilogue. Scales for every 128 values along K go
//! to the block-scaled fp8 kernels. Both leave the stored elements unchanged. Any other scale is multiplied into the
//! elements as the file is read, which needs a type wider than 8 bits.

use anyhow::{Result, ensure};
use tilewright::{Accumulation, DType, Device, Tensor};

use super::{Precision, PrecisionFlags};
use crate::console;
use crate::tensor_file::{BLOCK, Span, StoredScale, TensorFile};

#[derive(Clone, Copy, PartialEq)]
enum Route {
    Epilogue,
    Blocks,
    Elements,
}

/// The scales that the kernel is to apply.
#[derive(Default)]
pub struct StoredScales([Option<Operand>; 2]);

struct Operand {
    spelling: String,
    shape: Vec<usize>,
    /// The index of the reduction axis; `None` for a convolution, which reduces over several axes.
    summed: Option<usize>,
    scale: Option<(Route, StoredScale)>,
}

/// The stored scales on the device, each with the axis order that the kernel takes.
pub struct KernelScales {
    pub epilogue: [Option<Tensor<f32>>; 2],
    pub blocks: Option<[Tensor<f32>; 2]>,
}

fn route(scale: &StoredScale, summed: Option<usize>, precision: Precision) -> Route {
    let is_requantized = precision.recipe.is_some() || precision.weights.is_some();
    // The input types that the block-scaled kernels take.
    let has_block_types = precision.inputs[0].is_fp8() && precision.inputs[1] == DType::E4M3;
    match summed.map(|axis| scale.spans[axis]) {
        _ if is_requantized => Route::Elements,
        Some(Span::Axis) => Route::Epilogue,
        Some(Span::Block) if has_block_types => Route::Blocks,
        None if scale.spans.iter().all(|&span| span == Span::Axis) => Route::Epilogue,
        _ => Route::Elements,
    }
}

impl StoredScales {
    /// Moves out of `files` the scales that a kernel can apply. If a remaining scale would have to be multiplied into
    /// fp8 elements, the input types become f32; if the flags asked for fp8, that is an error.
    pub fn take(
        files: Option<&mut [TensorFile; 2]>,
        summed: [Option<usize>; 2],
        flags: &PrecisionFlags,
        precision: &mut Precision,
    ) -> Result<Self> {
        let Some(files) = files else { return Ok(Self::default()) };
        for (file, summed) in files.iter().zip(summed) {
            let Some(scale) = file.scale.as_ref().filter(|_| precision.inputs[0].is_fp8()) else { continue };
            if route(scale, summed, *precision) == Route::Elements {
                ensure!(
                    flags.dtype.is_none() && flags.dtype_b.is_none() && !flags.fast,
                    "the scale {scale} of {} changes along the reduction axis, and no kernel for {} x {} can apply it; \
                     check the transposes, or widen the operands with --dtype bf16 or f32",
                    file.spelling.display(),
                    precision.inputs[0],
                    precision.inputs[1]
                );
                precision.inputs = [DType::F32; 2];
            }
        }
        let operands = [0, 1].map(|at| {
            let (file, summed) = (&mut files[at], summed[at]);
            let route = file.scale.as_ref().map(|scale| route(scale, summed, *precision));
            let scale = route.filter(|&route| route != Route::Elements).and_then(|it| Some((it, file.scale.take()?)));
            Some(Operand { spelling: file.spelling.display().to_string(), shape: file.axes().into(), summed, scale })
        });
        let scales = Self(operands);
        if scales.has_blocks() {
            precision.accumulation = Accumulation::Promoted;
        }
        Ok(scales)
    }

    fn has_blocks(&self) -> bool {
        self.0.iter().flatten().any(|operand| operand.scale_by(Route::Blocks).is_some())
    }

    /// `orient` converts a tensor with the stored axes of operand 0 or 1 to the kernel's axis order.
    pub fn load(&self, device: &Device, orient: impl Fn(usize, &Tensor<f32>) -> Tensor<f32>) -> Result<KernelScales> {
        let [Some(a), Some(b)] = &self.0 else { return Ok(KernelScales { epilogue: [None, None], blocks: None }) };
        // The fastest kernels take 1x128 scale blocks for A, and 128x128 blocks for B.
        let blocks =
            || anyhow::Ok([orient(0, &a.blocks(device, Span::Element)?), orient(1, &b.blocks(device, Span::Block)?)]);
        let blocks = self.has_blocks().then(blocks).transpose()?;
        let epilogue = [a.epilogue(device)?.map(|it| orient(0, &it)), b.epilogue(device)?.map(|it| orient(1, &it))];
        for Operand { spelling, scale, .. } in [a, b] {
            scale.iter().for_each(|(_, scale)| console::tell(format_args!("note: {spelling} is scaled by {scale}")));
        }
        Ok(KernelScales { epilogue, blocks })
    }
}

fn upload(scale: &StoredScale, cells: &[Span], device: &Device) -> Result<Tensor<f32>> {
    let (shape, values) = scale.spread(cells)?;
    Ok(device.upload(&values, shape)?)
}

impl Operand {
    fn scale_by(&self, route: Route) -> Option<&StoredScale> {
        self.scale.as_ref().filter(|(own, _)| *own == route).map(|(_, scale)| scale)
    }

    fn epilogue(&self, device: &Device) -> Result<Option<Tensor<f32>>> {
        let Some(scale) = self.scale_by(Route::Epilogue) else { return Ok(None) };
        let cells: Vec<_> = scale.spans.iter().map(|&it| if it == Span::Block { Span::Element } else { it }).collect();
        let scales = upload(scale, &cells, device)?;
        Ok(Some(if self.summed.is_none() { scales.reshape([1])? } else { scales }))
    }

    /// The operand's block scales, or ones if it has none. Across K, a scale covers at most the span `widest`.
    fn blocks(&self, device: &Device, widest: Span) -> Result<Tensor<f32>> {
        let (summed, rows) = (self.summed.expect("only a GEMM has block scales"), self.shape.len() - 2);
        let across = if summed == rows { rows + 1 } else { rows };
        let Some(scale) = self.scale_by(Route::Blocks) else {
            let mut shape = [0; 2];
            shape[summed - rows] = self.shape[summed].div_ceil(BLOCK);
            shape[across - rows] = widest.scales(self.shape[across]);
            return Ok(device.upload(&vec![1.0; shape[0] * shape[1]], shape)?);
        };
        let mut cells = scale.spans.clone();
        if cells[across] != Span::Element {
            cells[across] = widest;
        }
        upload(scale, &cells, device)
    }
}
