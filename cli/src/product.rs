//! A product given by its shape and types, for the commands that look at selection.

use std::fmt;

use anyhow::{Context, Result};
use tilewright::{Activation, DType, Device, DeviceDescription, Explanation, Gemm, GroupedGemm, Tensor, Tuning};

use crate::Global;
use crate::groups::{GroupFlags, Groups};
use crate::precision::{Precision, PrecisionFlags};
use crate::shape::{self, OpenShape};

#[derive(clap::Args)]
pub struct ProductFlags {
    /// The size of D[M,N] = A[M,K] B[K,N]; with --pass, NxK or TxNxK
    #[arg(long, value_name = "MxNxK", value_parser = shape::parse_open)]
    shape: OpenShape,
    /// The number of such products
    #[arg(long, value_name = "COUNT", conflicts_with = "GroupFlags")]
    batch: Option<usize>,
    /// A is held as [K,M]
    #[arg(long, conflicts_with = "GroupFlags")]
    transpose_a: bool,
    /// B is held as [N,K], as the weight of a linear layer is
    #[arg(long, conflicts_with = "GroupFlags")]
    transpose_b: bool,
    #[command(flatten)]
    groups: GroupFlags,
    #[command(flatten)]
    precision: PrecisionFlags,
    /// The product has a bias, an activation or any other option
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
}

pub struct Product<'a> {
    flags: &'a ProductFlags,
    form: Form,
    precision: Precision,
    portable: bool,
}

impl<'a> Product<'a> {
    pub fn new(flags: &'a ProductFlags, global: &Global) -> Result<Self> {
        let OpenShape { rows, n, k } = flags.shape;
        let (form, [first, second, _]) = match flags.groups.pass {
            Some(pass) => (Form::Grouped(flags.groups.with_shape(flags.shape)?), pass.tensors()),
            None => {
                let m = rows.context("a shape is MxNxK, as in 512x512x512; NxK needs --pass and --sizes")?;
                (Form::Dense([m, n, k]), ["A", "B", "D"])
            }
        };
        Ok(Self { flags, form, precision: flags.precision.resolve([first, second], None)?, portable: global.portable })
    }

    pub fn explain(&self, device: &DeviceDescription) -> Result<Explanation> {
        self.build(None, |gemm, d| gemm.explain_for(d, device), |gemm, d| gemm.explain_for(d, device))
    }

    pub fn tune(&self, device: &Device) -> Result<Tuning> {
        // The simulator is refused whatever the size, so it should not run out of memory first.
        let device = Some(device).filter(|device| !device.description().is_simulated);
        self.build(device, |gemm, d| gemm.tune(d), |gemm, d| gemm.tune(d))
    }

    /// Hands the operation and its output to whichever function takes its form. With no device, they have no memory.
    fn build<R>(
        &self,
        device: Option<&Device>,
        dense: impl FnOnce(Gemm<'_>, &Tensor) -> tilewright::Result<R>,
        grouped: impl FnOnce(GroupedGemm<'_>, &Tensor) -> tilewright::Result<R>,
    ) -> Result<R> {
        let (Self { flags, precision, portable, .. }, [a_type, b_type, d_type]) = (self, self.precision.dtypes());
        let make = |dtype, shape: &[usize]| match device {
            Some(device) => device.empty(dtype, shape),
            None => Tensor::placeholder(dtype, shape),
        };
        match self.form {
            Form::Dense([m, n, k]) => {
                let make = |dtype, matrix: [usize; 2]| make(dtype, &[flags.batch.as_slice(), &matrix].concat());
                let a = if flags.transpose_a { make(a_type, [k, m])?.t() } else { make(a_type, [m, k])? };
                let b = if flags.transpose_b { make(b_type, [n, k])?.t() } else { make(b_type, [k, n])? };
                let gemm = Gemm::new(&a, &b).accumulation(precision.accumulation).portable(*portable);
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
                let gemm = groups.gemm(&operands, &sizes).accumulation(precision.accumulation).portable(*portable);
                let gemm = if flags.fused { gemm.activation(Activation::Gelu) } else { gemm };
                let gemm = flags.variant.as_deref().map_or(gemm, |variant| gemm.variant(variant));
                Ok(grouped(gemm, &make(d_type, &d)?)?)
            }
        }
    }
}

impl fmt::Display for Product<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { flags, precision, .. } = self;
        match self.form {
            Form::Dense([m, n, k]) => f.write_str(&precision.equation(["A", "B", "D"], [&[m, k], &[k, n], &[m, n]]))?,
            Form::Grouped(ref groups) => {
                let [a, b, d] = groups.shapes();
                write!(f, "{}, {groups}", precision.equation(groups.pass.tensors(), [&a, &b, &d]))?;
            }
        }
        flags.batch.iter().try_for_each(|count| write!(f, ", {count} times"))?;
        write!(
            f,
            "{}{}",
            if precision.is_fast() { ", fast sums" } else { "" },
            if flags.fused { ", fused" } else { "" }
        )
    }
}
