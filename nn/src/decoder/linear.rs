//! A rank's part of a weight matrix, on its device.

use std::ops::Range;

use tilewright::{DType, Device, Gemm, GroupedGemm, QuantizedWeights, Tensor, WeightBlocks, bf16};
use tilewright_kernels::layers::embedding::embed;

use super::stored::Stored;
use crate::launch::{Matrix, copy, sides};
use crate::{Context, Result};

/// A matrix, or a batch with one for each expert.
#[derive(Clone)]
pub enum Weights {
    Plain(Tensor<bf16>),
    Quantized(Box<QuantizedWeights>),
}

impl Weights {
    pub fn upload(device: &Device, Stored { format, shape, bytes }: Stored, is_batch: bool) -> Result<Self> {
        let shape = &shape[usize::from(!is_batch)..];
        Ok(match format {
            Some(format) => {
                Self::Quantized(QuantizedWeights::upload(device, &WeightBlocks::new(format, shape, bytes)?)?.into())
            }
            None => Self::Plain(device.upload_bytes(DType::BF16, &bytes, shape)?.typed()?),
        })
    }

    /// The rows and columns of each matrix.
    pub fn sides(&self) -> [usize; 2] {
        let shape = match self {
            Self::Plain(weights) => weights.shape(),
            Self::Quantized(weights) => weights.shape(),
        };
        *shape.last_chunk().expect("it is a matrix or a batch")
    }

    /// The rows that `ids` name.
    pub fn embed(&self, context: &Context, ids: &Tensor<u32>) -> Result<Matrix> {
        match self {
            Self::Quantized(weights) => Ok(weights.decode_rows(context.stream(), ids)?),
            Self::Plain(table) => {
                let y = context.empty([ids.len(), self.sides()[1]])?;
                context.kernel::<embed>()?.run((ids, table, None, &y))?;
                Ok(y)
            }
        }
    }

    /// y = x Wᵀ + bias.
    pub fn multiply<T>(&self, context: &Context, x: &Matrix, bias: Option<&Tensor<f32>>, y: &Tensor<T>) -> Result<()> {
        let transposed;
        let gemm = match self {
            Self::Quantized(weights) => Gemm::quantized(x, weights),
            Self::Plain(weights) => {
                transposed = weights.t();
                Gemm::new(x, &transposed)
            }
        };
        let gemm = gemm.portable(context.is_portable).on(context.stream());
        Ok(if let Some(bias) = bias { gemm.bias(bias) } else { gemm }.run_into(y)?)
    }

    fn multiply_groups(&self, context: &Context, x: &Matrix, sizes: &Tensor<i32>, y: &Matrix) -> Result<()> {
        let gemm = match self {
            Self::Quantized(weights) => GroupedGemm::forward_quantized(x, weights, sizes),
            Self::Plain(weights) => GroupedGemm::forward(x, weights, sizes),
        };
        Ok(gemm.portable(context.is_portable).on(context.stream()).run_into(y)?)
    }
}

/// Some projections of one input, whose outputs lie side by side.
pub struct Linear {
    /// Neighbouring projections of one format are one GEMM.
    parts: Vec<Weights>,
    bias: Option<Tensor<f32>>,
    /// The input's place among the weights' columns. A cut through a block leaves further columns, which get zeros.
    inputs: Range<usize>,
}

impl Linear {
    /// Takes the given rows of each matrix and its bias, and the columns `cols` of all.
    pub fn upload<'a>(
        device: &Device,
        projections: impl IntoIterator<Item = (&'a Stored, Option<&'a [f32]>, Range<usize>)>,
        cols: Range<usize>,
        is_batch: bool,
    ) -> Result<Self> {
        let (mut parts, mut biases, mut has_bias, mut first_col) = (Vec::<Stored>::new(), Vec::new(), false, 0);
        for (whole, bias, rows) in projections {
            biases.extend(rows.clone().map(|row| bias.map_or(0.0, |bias| bias[row])));
            let (own, covered) = whole.cut(rows, cols.clone());
            (has_bias, first_col) = (has_bias || bias.is_some(), covered.start);
            match parts.last_mut() {
                Some(last) if last.format == own.format => *last = last.above(&own),
                _ => parts.push(own),
            }
        }
        Ok(Self {
            parts: parts.into_iter().map(|part| Weights::upload(device, part, is_batch)).collect::<Result<_>>()?,
            bias: has_bias.then(|| device.upload(&biases, [biases.len()])).transpose()?,
            inputs: cols.start - first_col..cols.end - first_col,
        })
    }

    /// `sizes` has each expert's count of rows, if the weights are a batch.
    pub fn run(&self, context: &Context, x: &Matrix, sizes: Option<&Tensor<i32>>) -> Result<Matrix> {
        let (rows, width, mut x) = (sides(x)[0], self.parts[0].sides()[1], x.clone());
        if self.inputs.len() != width {
            let padded = context.stream().zeros([rows, width])?;
            copy::copy_view(context, &x, &padded.narrow(1, self.inputs.clone())?)?;
            x = padded;
        }
        let (y, mut first): (Matrix, _) =
            (context.empty([rows, self.parts.iter().map(|part| part.sides()[0]).sum()])?, 0);
        for part in &self.parts {
            let cols = first..first + part.sides()[0];
            first = cols.end;
            let (own, bias) =
                (y.narrow(1, cols.clone())?, self.bias.as_ref().map(|bias| bias.narrow(0, cols)).transpose()?);
            match sizes {
                Some(sizes) => part.multiply_groups(context, &x, sizes, &own),
                None => part.multiply(context, &x, bias.as_ref(), &own),
            }?;
        }
        Ok(y)
    }
}
