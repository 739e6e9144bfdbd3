//! The options of the GEMM's standard epilogue.

use tilewright_dsl::epilogue::{self, Epilogue, Standard};
use tilewright_dsl::math::exact;
use tilewright_dsl::parameter::{Kind, Parameters};

use super::Gemm;
use crate::device::Tensor;
use crate::error::{Error, Result};
use crate::launch::Value;

/// The kinds of the standard epilogue's arguments.
pub(super) const KINDS: &[Kind] = <Standard as Epilogue>::Arguments::KINDS;

/// The names that errors use for A, B, D and their two scales, and then for the standard epilogue's arguments.
pub(crate) type Names = [&'static str; 14];

pub(super) const NAMES: Names = names(["A", "B", "D"], ["the scale of A", "the scale of B"]);

pub(super) const fn names([a, b, d]: [&'static str; 3], [of_a, of_b]: [&'static str; 2]) -> Names {
    [
        a,
        b,
        d,
        of_a,
        of_b,
        "alpha",
        of_a,
        of_b,
        "the bias",
        "beta",
        "C",
        "the activation",
        "the output scale",
        "the amax",
    ]
}

/// An elementwise activation function, fused into a GEMM's epilogue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Activation {
    /// `max(x, 0)`, keeping NaN.
    Relu,
    /// GELU in its tanh form, as in GPT-2.
    Gelu,
    /// `x * sigmoid(x)`.
    Silu,
}

impl Activation {
    fn code(self) -> u32 {
        match self {
            Self::Relu => epilogue::Activation::RELU,
            Self::Gelu => epilogue::Activation::GELU,
            Self::Silu => epilogue::Activation::SILU,
        }
    }

    pub(crate) fn exact(self, value: f64) -> f64 {
        match self {
            Self::Relu => exact::relu(value),
            Self::Gelu => exact::gelu(value),
            Self::Silu => exact::silu(value),
        }
    }
}

/// D = output_scale * activation(alpha * scales * A B + bias + beta * C).
#[derive(Clone, Copy, Debug)]
pub(crate) struct Options<'a> {
    pub alpha: f32,
    /// The per-tensor scales of A and B. Every variant can apply these.
    pub single_scales: [Option<&'a Tensor>; 2],
    /// The scales of A and B that have several values, which need the standard epilogue.
    pub broadcast_scales: [Option<&'a Tensor>; 2],
    pub bias: Option<&'a Tensor>,
    pub beta: f32,
    pub c: Option<&'a Tensor>,
    pub activation: Option<Activation>,
    pub output_scale: Option<&'a Tensor>,
    pub amax: Option<&'a Tensor>,
}

fn value(tensor: Option<&Tensor>) -> Value<'_> {
    tensor.map_or(Value::Absent, Value::Tensor)
}

impl<'a> Options<'a> {
    pub const NONE: Self = Self {
        alpha: 1.0,
        single_scales: [None; 2],
        broadcast_scales: [None; 2],
        bias: None,
        beta: 0.0,
        c: None,
        activation: None,
        output_scale: None,
        amax: None,
    };

    pub(super) fn set_scales(&mut self, scales: [&'a Tensor; 2]) {
        self.single_scales = scales.map(|scale| (scale.len() == 1).then_some(scale));
        self.broadcast_scales = scales.map(|scale| (scale.len() != 1).then_some(scale));
    }

    /// The name of the first option that needs the standard epilogue, and so a tile with room for it.
    #[inline]
    pub fn first_fused(&self) -> Option<&'static str> {
        Some(match self {
            Self { broadcast_scales: [Some(_), _], .. } => "a scale of A with several values",
            Self { broadcast_scales: [_, Some(_)], .. } => "a scale of B with several values",
            Self { bias: Some(_), .. } => "a bias",
            Self { c: Some(_), .. } => "C",
            Self { activation: Some(_), .. } => "an activation",
            Self { output_scale: Some(_), .. } => "an output scale",
            Self { amax: Some(_), .. } => "an amax",
            _ if self.alpha != 1.0 => "alpha",
            _ => return None,
        })
    }

    /// The scales to pass to the GEMM core, and those to pass to the epilogue. With alpha or a scale of several values,
    /// all go to the epilogue, so that the factors are multiplied together before any is applied to the accumulator.
    #[inline]
    pub(super) fn routed_scales(&self) -> [[Value<'a>; 2]; 2] {
        let given = [0, 1].map(|operand| value(self.single_scales[operand].or(self.broadcast_scales[operand])));
        let none = [Value::Absent; 2];
        if self.alpha != 1.0 || self.broadcast_scales.iter().any(Option::is_some) {
            [none, given]
        } else {
            [given, none]
        }
    }

    /// The arguments for [`KINDS`].
    #[inline]
    pub(super) fn values(&self) -> [Value<'a>; 9] {
        let [_, [of_a, of_b]] = self.routed_scales();
        let word = |bits: u32| Value::Word(bits.into());
        [
            word(self.alpha.to_bits()),
            of_a,
            of_b,
            value(self.bias),
            word(self.beta.to_bits()),
            value(self.c),
            word(self.activation.map_or(epilogue::Activation::NONE, Activation::code)),
            value(self.output_scale),
            value(self.amax),
        ]
    }

    /// Requires `[M, 1]` or `[1, N]` of a scale with several values, as a bare vector could lie along either axis.
    pub(super) fn check_scales(&self, kernel: &'static str) -> Result<()> {
        let advice = [("A", 2, "[M, 1]", "row"), ("B", 1, "[1, N]", "column")];
        for (scale, (operand, axis, wanted, line)) in self.broadcast_scales.into_iter().zip(advice) {
            if let Some(scale) = scale.filter(|scale| scale.shape().len() < 2 || scale.extents()[axis] != 1) {
                let reason = format!(
                    "has shape {:?}, but must be a single value, or {wanted} for one per {line}; reshape it",
                    scale.shape()
                );
                return Err(Error::BadArgument { kernel, argument: format!("the scale of {operand}"), reason });
            }
        }
        Ok(())
    }
}

/// The steps of D = output_scale * activation(alpha * scales * A B + bias + beta * C), all in `f32` and in one kernel.
///
/// The bias and C are `f32`, `f16` or `bf16`, with any strides. They broadcast to D's shape as in NumPy: axes are
/// matched from the last, and one that is missing or of size 1 is repeated.
impl<'a> Gemm<'a> {
    /// Multiplies the accumulator by a scale of A and a scale of B, which are read on the device when the GEMM runs.
    ///
    /// Each is a single value, or has one for each row of A (shape `[M, 1]`) or column of B (shape `[1, N]`). In a
    /// batch it may have the batch's axis in front. A bare vector is refused, as it could lie along either axis.
    pub fn scales(mut self, a: &'a Tensor<f32>, b: &'a Tensor<f32>) -> Self {
        self.options.set_scales([a, b].map(Tensor::as_any));
        self
    }

    /// Multiplies the accumulator by `alpha`. A and B are read even if `alpha` is 0.
    pub fn alpha(mut self, alpha: f32) -> Self {
        self.options.alpha = alpha;
        self
    }

    /// Adds `bias`, of shape `[N]` for one value per column, or `[M, 1]` for one per row.
    pub fn bias<T>(mut self, bias: &'a Tensor<T>) -> Self {
        self.options.bias = Some(bias.as_any());
        self
    }

    /// Adds `beta * c`. C may be D itself. If `beta` is 0, C is ignored, and so may hold NaN.
    pub fn plus<T>(mut self, beta: f32, c: &'a Tensor<T>) -> Self {
        (self.options.beta, self.options.c) = (beta, (beta != 0.0).then_some(c.as_any()));
        self
    }

    /// Applies `activation`, after the bias and C.
    pub fn activation(mut self, activation: Activation) -> Self {
        self.options.activation = Some(activation);
        self
    }

    /// Multiplies each result by the single value `scale`, last of all, to bring it into the range of an fp8 D.
    pub fn output_scale(mut self, scale: &'a Tensor<f32>) -> Self {
        self.options.output_scale = Some(scale.as_any());
        self
    }

    /// Raises the single value `amax` to the largest magnitude of any result before the output scale, or to NaN if any
    /// result is NaN. The kernel never lowers `amax`, so start it at zero.
    pub fn amax(mut self, amax: &'a Tensor<f32>) -> Self {
        self.options.amax = Some(amax.as_any());
        self
    }
}
