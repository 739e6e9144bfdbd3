//! The shape, layouts and precision of a GEMM to time.

use std::fmt;
use std::str::FromStr;

use tilewright::Order::{ColMajor, RowMajor};
use tilewright::recipe::Pass;
use tilewright::{Accumulation, Candidate, DType, DeviceDescription, Gemm, GemmVariant, Order, Result, Tensor};

/// A case's input type and accumulation mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// `bf16`.
    Bf16,
    /// `f16`, which only convolutions are timed in.
    F16,
    /// `e4m3`: promoted accumulation.
    E4m3,
    /// `e4m3-fast`: fast accumulation.
    E4m3Fast,
}

impl Precision {
    /// Every precision that GEMMs are timed in, in the order of reports.
    pub const ALL: [Self; 3] = [Self::Bf16, Self::E4m3, Self::E4m3Fast];

    /// Its name in reports and on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bf16 => "bf16",
            Self::F16 => "f16",
            Self::E4m3 => "e4m3",
            Self::E4m3Fast => "e4m3-fast",
        }
    }

    /// The type of A and B.
    pub fn dtype(self) -> DType {
        match self {
            Self::Bf16 => DType::BF16,
            Self::F16 => DType::F16,
            Self::E4m3 | Self::E4m3Fast => DType::E4M3,
        }
    }

    /// The accumulation mode.
    pub fn accumulation(self) -> Accumulation {
        if self == Self::E4m3Fast { Accumulation::Fast } else { Accumulation::Promoted }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Precision {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let mut known = Self::ALL.into_iter().chain([Self::F16]);
        known.find(|precision| precision.name() == name).ok_or("use bf16, e4m3 or e4m3-fast, or f16 for a convolution")
    }
}

/// One GEMM to time. Its output is always bf16.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Case {
    /// M, N and K.
    pub shape: [usize; 3],
    /// The layouts of A\[M, K\] and B\[K, N\].
    pub layouts: (Order, Order),
    /// The input type and accumulation mode.
    pub precision: Precision,
}

impl Case {
    /// A GEMM in the layout of a linear layer's forward pass, where both operands are K-major.
    pub fn new(shape: [usize; 3], precision: Precision) -> Self {
        Self { shape, layouts: (RowMajor, ColMajor), precision }
    }

    /// One pass of the linear layer y = x Wᵀ, on row-major tensors.
    pub fn of_pass(pass: Pass, [tokens, outputs, inputs]: [usize; 3], precision: Precision) -> Self {
        let shape = match pass {
            Pass::Fprop => [tokens, outputs, inputs],
            Pass::Dgrad => [tokens, inputs, outputs],
            Pass::Wgrad => [outputs, inputs, tokens],
        };
        Self { shape, layouts: Self::layouts_of(pass), precision }
    }

    /// The layouts of A and B in a linear layer's pass.
    pub fn layouts_of(pass: Pass) -> (Order, Order) {
        match pass {
            Pass::Fprop => (RowMajor, ColMajor),
            Pass::Dgrad => (RowMajor, RowMajor),
            Pass::Wgrad => (ColMajor, RowMajor),
        }
    }

    /// The selector's candidates, the best first, on a device that need not be present.
    pub fn candidates(&self, device: &DeviceDescription, portable: bool) -> Result<Vec<Candidate>> {
        let Self { shape: [m, n, k], layouts, precision } = *self;
        let operand = |[rows, cols]: [usize; 2], order| match order {
            RowMajor => Tensor::placeholder(precision.dtype(), [rows, cols]),
            ColMajor => Tensor::placeholder(precision.dtype(), [cols, rows]).map(|matrix| matrix.t()),
        };
        let (a, b) = (operand([m, k], layouts.0)?, operand([k, n], layouts.1)?);
        let gemm = Gemm::new(&a, &b).accumulation(precision.accumulation()).portable(portable);
        Ok(gemm.explain_for(&Tensor::placeholder(DType::BF16, [m, n])?, device)?.candidates)
    }

    /// `MxNxK`, with a suffix such as `-dgrad` unless the layout is that of the forward pass.
    pub fn name(&self) -> String {
        let [m, n, k] = self.shape;
        let pass = match self.layouts {
            (RowMajor, ColMajor) => "",
            (RowMajor, RowMajor) => "-dgrad",
            (ColMajor, RowMajor) => "-wgrad",
            (ColMajor, ColMajor) => "-col-major",
        };
        format!("{m}x{n}x{k}{pass}")
    }

    /// The FLOP count, at two per multiply-add.
    pub fn flops(&self) -> f64 {
        self.shape.iter().fold(2.0, |flops, &size| flops * size as f64)
    }

    /// Whether a variant computes this case as it is, with no operand copied into another layout.
    pub fn suits(&self, variant: &GemmVariant) -> bool {
        let dtype = self.precision.dtype();
        variant.inputs == (dtype, dtype)
            && variant.layouts == self.layouts
            && (variant.accumulation == self.precision.accumulation() || variant.tile.is_portable())
    }
}
