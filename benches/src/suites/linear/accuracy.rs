//! Measures the error of a recipe's GEMMs against exact results.

use tilewright::recipe::{Pass, Recipe};
use tilewright::{Device, Result, reference};

use super::operands::{Operands, factors};
use super::quantized::QuantizedLinear;
use super::{LinearCase, Untimed, excuse};
use crate::harness::relative_error;

/// One whole block of every recipe, and quick on the simulator. The error of rounding the operands, relative to the
/// result, does not depend on the size.
const SIZE: usize = 128;

/// The relative RMS errors of fprop, dgrad and wgrad against f64 sums, on standard normal bf16 data. Without a recipe
/// they are those of bf16, whose only error is the rounding of the result.
pub fn linear_errors(device: &Device, recipe: Option<Recipe>, portable: bool) -> Result<Result<[f64; 3], Untimed>> {
    let case = LinearCase { rows: SIZE, inputs: SIZE, outputs: SIZE, experts: None, portable };
    let operands = Operands::new(&device.stream(), case, 0)?;
    let measure = || {
        let linear = recipe.map(|recipe| QuantizedLinear::new(&operands, recipe)).transpose()?;
        let mut errors = [0.0; 3];
        for (error, pass) in errors.iter_mut().zip(Pass::ALL) {
            linear.as_ref().map_or_else(|| operands.multiply(pass), |linear| linear.multiply(pass))?;
            let [a, b] = factors(pass, operands.inputs.clone());
            *error = relative_error(&operands.output(pass).to_f64()?, &reference::product(&a, &b)?);
        }
        Ok(errors)
    };
    excuse(measure())
}
