//! A linear layer's three GEMMs in bf16 and in each recipe: timed, modelled, and compared with exact results.
//!
//! A step quantises x, W and dy once each, rowwise and columnwise. x and W count towards fprop, and dy towards dgrad.

mod accuracy;
mod estimate;
mod measure;
mod operands;
mod peer;
mod quantized;

pub use self::accuracy::linear_errors;
pub use self::estimate::estimate_linear;
use crate::harness::case::{Case, Precision};
use tilewright::recipe::Pass;

/// A linear layer y = x Wᵀ, or one for each expert.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinearCase {
    /// The rows of x, for each expert.
    pub rows: usize,
    /// The columns of x.
    pub inputs: usize,
    /// The columns of y.
    pub outputs: usize,
    /// The number of experts, if the layer is a grouped GEMM.
    pub experts: Option<usize>,
    /// Whether only the `sm_80` variants may run.
    pub portable: bool,
}

impl LinearCase {
    fn groups(&self) -> usize {
        self.experts.unwrap_or(1)
    }

    /// M, N and K of one group's GEMM.
    fn shape(&self, pass: Pass) -> [usize; 3] {
        Case::of_pass(pass, [self.rows, self.outputs, self.inputs], Precision::Bf16).shape
    }

    /// The number of elements in x, W and dy.
    fn elements(&self) -> [f64; 3] {
        let [rows, inputs, outputs] = [self.rows, self.inputs, self.outputs].map(|size| size as f64);
        [rows * inputs, outputs * inputs, rows * outputs].map(|elements| elements * self.groups() as f64)
    }
}

/// The microseconds of fprop, dgrad and wgrad.
#[derive(Clone, Debug)]
pub struct LinearTimes {
    /// Our times in bf16.
    pub bf16_us: [f64; 3],
    /// cuBLASLt's times in bf16, or why it has none.
    pub peer_us: Result<[f64; 3], String>,
    /// The times under each recipe, in the order that the recipes were given.
    pub recipes: Vec<Result<RecipeTimes, Untimed>>,
    /// The number of experts that ran, if only some did and the times are scaled up.
    pub sampled_experts: Option<usize>,
}

/// A recipe's microseconds in each pass.
#[derive(Clone, Copy, Debug)]
pub struct RecipeTimes {
    /// The times from bf16 tensors, quantisation included.
    pub autocast_us: [f64; 3],
    /// The times from tensors that are already quantised.
    pub prequantized_us: [f64; 3],
}

/// Why a recipe has no times.
#[derive(Clone, Debug)]
pub enum Untimed {
    /// The device has no kernel for the recipe, or too little memory.
    CannotRun(String),
    /// The recipe's result failed its check.
    Wrong(String),
}

/// Sets apart the errors that concern one recipe from those that end the run.
fn excuse<T>(outcome: tilewright::Result<T>) -> tilewright::Result<Result<T, Untimed>> {
    use tilewright::Error::{BadArgument, NoVariant, NotCompiled, OutOfMemory, TooLarge, WrongArch};
    match outcome {
        Ok(value) => Ok(Ok(value)),
        Err(
            error @ (BadArgument { .. }
            | NoVariant { .. }
            | NotCompiled { .. }
            | OutOfMemory { .. }
            | TooLarge { .. }
            | WrongArch { .. }),
        ) => Ok(Err(Untimed::CannotRun(error.to_string()))),
        Err(error) => Err(error),
    }
}
