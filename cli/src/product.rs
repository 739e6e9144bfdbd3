//! A product given by its shape and types, for the commands that look at selection.

use anyhow::{Result, ensure};
use clap::ValueEnum;
use tilewright::{Accumulation, Activation, DType, Gemm, Tensor};

use crate::{Global, shape};

#[derive(clap::Args)]
pub struct Product {
    /// The size of D[M,N] = A[M,K] B[K,N]
    #[arg(long, value_name = "MxNxK", value_parser = shape::parse)]
    shape: [usize; 3],
    /// The number of such products
    #[arg(long, value_name = "COUNT")]
    batch: Option<usize>,
    /// A is held as [K,M]
    #[arg(long)]
    transpose_a: bool,
    /// B is held as [N,K], as the weight of a linear layer is
    #[arg(long)]
    transpose_b: bool,
    /// The type of A and B
    #[arg(long, default_value = "bf16")]
    dtype: FloatType,
    /// The type of B alone, to mix e4m3 and e5m2
    #[arg(long, value_name = "DTYPE")]
    dtype_b: Option<FloatType>,
    /// The type of D
    #[arg(long, value_name = "DTYPE", default_value = "f32")]
    out_dtype: FloatType,
    /// Leave 8-bit sums in the tensor cores
    #[arg(long)]
    fast: bool,
    /// The product has a bias, an activation or any other option
    #[arg(long)]
    fused: bool,
    /// Consider only this variant
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum FloatType {
    F32,
    Tf32,
    F16,
    Bf16,
    E4m3,
    E5m2,
}

impl Product {
    /// Of A, B and D.
    fn dtypes(&self) -> [DType; 3] {
        [self.dtype, self.dtype_b.unwrap_or(self.dtype), self.out_dtype].map(|dtype| match dtype {
            FloatType::F32 | FloatType::Tf32 => DType::F32,
            FloatType::F16 => DType::F16,
            FloatType::Bf16 => DType::BF16,
            FloatType::E4m3 => DType::E4M3,
            FloatType::E5m2 => DType::E5M2,
        })
    }

    /// A, B and D, from a maker of row-major tensors.
    pub fn matrices(&self, make: impl Fn(DType, &[usize]) -> tilewright::Result<Tensor>) -> Result<[Tensor; 3]> {
        let ([m, n, k], [a, b, d]) = (self.shape, self.dtypes());
        ensure!(!self.fast || a.is_fp8(), "--fast is for e4m3 and e5m2; {a} always sums in f32");
        let make = |dtype, matrix: [usize; 2]| make(dtype, &self.batch.into_iter().chain(matrix).collect::<Vec<_>>());
        let a = if self.transpose_a { make(a, [k, m])?.t() } else { make(a, [m, k])? };
        let b = if self.transpose_b { make(b, [n, k])?.t() } else { make(b, [k, n])? };
        Ok([a, b, make(d, [m, n])?])
    }

    pub fn gemm<'a>(&'a self, a: &'a Tensor, b: &'a Tensor, global: &Global) -> Gemm<'a> {
        let accumulation = match (self.fast, self.dtype) {
            (true, _) => Accumulation::Fast,
            (_, FloatType::Tf32) => Accumulation::Tf32,
            _ => Accumulation::Promoted,
        };
        let gemm = Gemm::new(a, b).accumulation(accumulation).portable(global.portable);
        let gemm = if self.fused { gemm.activation(Activation::Gelu) } else { gemm };
        self.variant.as_deref().map_or(gemm, |variant| gemm.variant(variant))
    }
}

impl std::fmt::Display for Product {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let ([m, n, k], [a, b, d]) = (self.shape, self.dtypes());
        write!(f, "D[{m}, {n}] {d} = A[{m}, {k}] {a} x B[{k}, {n}] {b}")?;
        write!(f, "{}", if self.dtype == FloatType::Tf32 { ", as tf32" } else { "" })?;
        self.batch.iter().try_for_each(|count| write!(f, ", {count} times"))?;
        write!(f, "{}{}", if self.fast { ", fast sums" } else { "" }, if self.fused { ", fused" } else { "" })
    }
}
