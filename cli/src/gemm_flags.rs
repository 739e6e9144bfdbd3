//! A GEMM or a weight gradient given only by its shape and types, for `explain` and `tune`.

use std::fmt;

use anyhow::{Context, Result, bail};
use tilewright::{
    Activation, ConvWgrad, DType, Device, DeviceDescription, Gemm, GroupedGemm, QuantizedWeights, Tensor,
};

use crate::Global;
use crate::convolution::{self, ConvolutionFlags, Layer};
use crate::groups::{GroupFlags, Groups, pass};
use crate::precision::{Precision, PrecisionFlags, weights_obstacle};
use crate::ranking::{Ranking, Timed};
use crate::shape::{self, AnyShape, OpenShape};

#[derive(clap::Args)]
#[command(mut_arg("filter", |filter| filter.conflicts_with_all(["GroupFlags", "fused"])))]
pub struct GemmFlags {
    /// The size of D[M,N] = A[M,K] B[K,N]; with --pass, NxK or TxNxK; with --filter, NxHxWxCxK
    #[arg(long, value_name = "MxNxK", value_parser = shape::parse_any)]
    shape: AnyShape,
    /// The batch size
    #[arg(long, value_name = "COUNT", conflicts_with_all = ["GroupFlags", "filter"])]
    batch: Option<usize>,
    /// A is stored as [K,M]
    #[arg(long, conflicts_with_all = ["GroupFlags", "filter"])]
    transpose_a: bool,
    /// B is stored as [N,K], as the weight of a linear layer is
    #[arg(long, conflicts_with_all = ["GroupFlags", "filter"])]
    transpose_b: bool,
    #[command(flatten)]
    groups: GroupFlags,
    #[command(flatten)]
    convolution: ConvolutionFlags,
    #[command(flatten)]
    precision: PrecisionFlags,
    /// The GEMM has a fused epilogue: a bias, an activation or any other option
    #[arg(long)]
    fused: bool,
    /// Consider only this variant
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,
}

enum Form {
    /// M, N and K.
    Dense([usize; 3]),
    Grouped(Groups),
    Wgrad(Layer),
}

pub struct Product<'a> {
    flags: &'a GemmFlags,
    form: Form,
    precision: Precision,
    portable: bool,
}

impl<'a> Product<'a> {
    pub fn new(flags: &'a GemmFlags, global: &Global) -> Result<Self> {
        let form = match (flags.shape, flags.groups.pass) {
            (AnyShape::Convolution(shape), _) => Form::Wgrad(flags.convolution.with_shape(shape)?),
            _ if flags.convolution.filter.is_some() => bail!(shape::CONVOLUTION),
            (AnyShape::Product(shape), Some(_)) => Form::Grouped(flags.groups.with_shape(shape)?),
            (AnyShape::Product(OpenShape { rows, n, k }), None) => {
                let m = rows.context("a shape is MxNxK, as in 512x512x512; NxK needs --pass and --sizes")?;
                Form::Dense([m, n, k])
            }
        };
        let (names, obstacle) = match &form {
            Form::Dense(_) => (["A", "B", "D"], weights_obstacle(flags.transpose_b)),
            Form::Grouped(groups) => (pass::tensors(groups.pass), groups.weights_obstacle()),
            Form::Wgrad(_) => (convolution::NAMES, Some(convolution::NO_WEIGHTS)),
        };
        let precision = flags.precision.resolve(names, None, None, obstacle)?;
        Ok(Self { flags, form, precision, portable: global.portable })
    }

    pub fn explain(&self, device: &DeviceDescription) -> Result<Ranking> {
        self.build(
            None,
            |gemm, d| gemm.explain_for(d, device).map(Ranking::from),
            |gemm, d| gemm.explain_for(d, device).map(Ranking::from),
            |wgrad, dw| wgrad.explain_for(dw, device).map(Ranking::from),
        )
    }

    pub fn tune(&self, device: &Device) -> Result<Timed> {
        // Tuning refuses the simulator at any size, so avoid allocating there and running out of memory first.
        let device = Some(device).filter(|device| !device.description().is_simulated);
        self.build(
            device,
            |gemm, d| gemm.tune(d).map(Timed::from),
            |gemm, d| gemm.tune(d).map(Timed::from),
            |wgrad, dw| wgrad.tune(dw).map(Timed::from),
        )
    }

    /// Builds the operation and its output for the matching callback. With no `device`, the tensors are placeholders.
    fn build<R>(
        &self,
        device: Option<&Device>,
        dense: impl FnOnce(Gemm<'_>, &Tensor) -> tilewright::Result<R>,
        grouped: impl FnOnce(GroupedGemm<'_>, &Tensor) -> tilewright::Result<R>,
        conv: impl FnOnce(ConvWgrad<'_>, &Tensor) -> tilewright::Result<R>,
    ) -> Result<R> {
        let (Self { flags, precision, portable, .. }, [a_type, b_type, d_type]) = (self, self.precision.dtypes());
        let make = |dtype, shape: &[usize]| match device {
            Some(device) => device.empty(dtype, shape),
            None => Tensor::placeholder(dtype, shape),
        };
        let quantized = |shape: &[usize]| {
            let make = |format| match device {
                Some(device) => QuantizedWeights::quantize(&device.random(b_type, shape, 1)?, format),
                None => QuantizedWeights::placeholder(format, shape),
            };
            precision.weights.map(make).transpose()
        };
        match self.form {
            Form::Dense([m, n, k]) => {
                let weights = quantized(&[flags.batch.as_slice(), &[n, k]].concat())?;
                let make = |dtype, matrix: [usize; 2]| make(dtype, &[flags.batch.as_slice(), &matrix].concat());
                let a = if flags.transpose_a { make(a_type, [k, m])?.t() } else { make(a_type, [m, k])? };
                let b = if flags.transpose_b { make(b_type, [n, k])?.t() } else { make(b_type, [k, n])? };
                let gemm = weights.as_ref().map_or(Gemm::new(&a, &b), |weights| Gemm::quantized(&a, weights));
                let gemm = gemm.accumulation(precision.accumulation).portable(*portable);
                let gemm = if flags.fused { gemm.activation(Activation::Gelu) } else { gemm };
                let gemm = flags.variant.as_deref().map_or(gemm, |variant| gemm.variant(variant));
                Ok(dense(gemm, &make(d_type, [m, n])?)?)
            }
            Form::Grouped(ref groups) => {
                let ([a, b, d], count) = (groups.shapes(), [groups.sizes.len()]);
                let operands = groups.orient([make(a_type, &a)?, make(b_type, &b)?]);
                let sizes = match device {
                    Some(device) => device.upload(&groups.sizes, count)?,
                    None => Tensor::placeholder(DType::I32, count)?.typed()?,
                };
                let weights = quantized(&b)?;
                let gemm = groups.gemm(&operands, weights.as_ref(), &sizes);
                let gemm = gemm.accumulation(precision.accumulation).portable(*portable);
                let gemm = if flags.fused { gemm.activation(Activation::Gelu) } else { gemm };
                let gemm = flags.variant.as_deref().map_or(gemm, |variant| gemm.variant(variant));
                Ok(grouped(gemm, &make(d_type, &d)?)?)
            }
            Form::Wgrad(Layer { convolution, shapes: [x, dy, dw] }) => {
                let (x, dy) = (make(a_type, &x)?, make(b_type, &dy)?);
                let wgrad =
                    ConvWgrad::new(&x, &dy, convolution).accumulation(precision.accumulation).portable(*portable);
                let wgrad = flags.variant.as_deref().map_or(wgrad, |variant| wgrad.variant(variant));
                Ok(conv(wgrad, &make(d_type, &dw)?)?)
            }
        }
    }
}

impl fmt::Display for Product<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { flags, precision, .. } = self;
        match self.form {
            Form::Dense([m, n, k]) => f.write_str(&precision.equation(["A", "B", "D"], [&[m, k], &[k, n], &[m, n]]))?,
            Form::Grouped(ref groups) => f.write_str(&groups.equation(*precision))?,
            Form::Wgrad(layer) => f.write_str(&layer.equation(*precision))?,
        }
        flags.batch.iter().try_for_each(|count| write!(f, ", {count} times"))?;
        write!(
            f,
            "{}{}",
            if precision.is_fast() { ", fast accumulation" } else { "" },
            if flags.fused { ", fused" } else { "" }
        )
    }
}
