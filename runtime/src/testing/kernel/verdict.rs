//! Runs the reference on a case, and holds the device's results to it.

use super::arguments::Argument;
use super::array::Array;
use super::mirror::Hosted;
use crate::testing::Failure;
use crate::testing::guarded::{Guarded, Role};
use crate::testing::operands::to_word;
use crate::testing::values::Values;
use crate::{DType, rounding};

/// The runs of the reference on perturbed inputs, which show how much rounding inside the kernel can matter.
const PERTURBED_RUNS: usize = 3;

/// What the reference makes of a case.
pub(super) struct Expectation {
    exact: Vec<Hosted>,
    perturbed: Vec<Vec<Hosted>>,
    slack: f64,
}

fn tensors(arguments: &[Argument]) -> impl Iterator<Item = (usize, &Guarded)> {
    arguments.iter().enumerate().filter_map(|(index, argument)| match argument {
        Argument::Tensor(guarded) => Some((index, &**guarded)),
        _ => None,
    })
}

fn is_same(first: &Array, second: &Array) -> bool {
    first.iter().zip(second.iter()).all(|(a, b)| a == b || (a.is_nan() && b.is_nan()))
}

impl Expectation {
    /// Runs `reference`. An output whose earlier values make no difference to it is then filled with NaN on the device.
    pub fn new(arguments: &mut [Argument], reference: &dyn Fn(&mut [Hosted]), slack: f64) -> Result<Self, Failure> {
        let drawn: Vec<_> = arguments.iter().map(Argument::hosted).collect();
        let run = |change: &mut dyn FnMut(usize, &Guarded, &mut f64)| {
            let mut hosted = drawn.clone();
            for (index, guarded) in tensors(arguments).filter(|(_, guarded)| guarded.matrix.dtype().is_float()) {
                hosted[index]
                    .iter_mut()
                    .flat_map(|array| array.iter_mut())
                    .for_each(|value| change(index, guarded, value));
            }
            reference(&mut hosted);
            hosted
        };
        let (exact, mut noise) = (run(&mut |_, _, _| {}), Values(0));
        let mut perturb = |_, _: &Guarded, value: &mut f64| *value *= 1.0 + slack * (2.0 * noise.uniform() - 1.0);
        let perturbed = (0..PERTURBED_RUNS).map(|_| run(&mut perturb)).collect();

        let outputs = tensors(arguments).filter(|(_, it)| it.role != Role::Read && it.matrix.dtype().is_float());
        let is_overwritten = |&output: &usize| {
            let blanked = run(&mut |index, _, value| *value = if index == output { f64::NAN } else { *value });
            blanked.iter().flatten().zip(exact.iter().flatten()).all(|(blanked, exact)| is_same(blanked, exact))
        };
        for output in outputs.map(|(index, _)| index).filter(is_overwritten).collect::<Vec<_>>() {
            if let Argument::Tensor(guarded) = &mut arguments[output] {
                guarded.poison()?;
            }
        }
        Ok(Self { exact, perturbed, slack })
    }

    /// Checks every output, and that no other byte of any tensor has changed. `cols` is the width of the case.
    pub fn check(&self, arguments: &[Argument], cols: usize) -> Result<(), Failure> {
        for (index, guarded) in tensors(arguments) {
            guarded.verify()?;
            if guarded.role != Role::Read {
                self.compare(index, guarded, cols)?;
            }
        }
        Ok(())
    }

    fn compare(&self, index: usize, guarded: &Guarded, cols: usize) -> Result<(), Failure> {
        let (dtype, exact) = (guarded.matrix.dtype(), self.exact[index].as_ref().expect("it was given"));
        let finite = exact.iter().filter(|value| value.is_finite());
        let typical =
            (finite.map(|value| value * value).sum::<f64>() / exact.len() as f64).sqrt() + 1.0 / cols.max(1) as f64;
        let stored = |value: f64| rounding::widen(dtype, to_word(dtype, value));
        for (at, (got, &wanted)) in guarded.final_values()?.into_iter().zip(exact.iter()).enumerate() {
            let others = self.perturbed.iter().flat_map(|run| &run[index]).map(|array| array[at]);
            let (low, high) = others.fold((wanted, wanted), |(low, high), other| (low.min(other), high.max(other)));
            let margin = if dtype.is_float() { (high - low) + self.slack * (wanted.abs() + typical) } else { 0.0 };
            let (low, high) = match dtype {
                _ if !dtype.is_float() => (stored(low), stored(high)),
                _ if margin.is_finite() => (stored(wanted - margin), stored(wanted + margin)),
                _ => (stored(wanted), stored(wanted)),
            };
            if !(low..=high).contains(&got) && got != stored(wanted) && !(got.is_nan() && wanted.is_nan()) {
                return Err(describe(guarded, at, (got, wanted), [low, high], dtype));
            }
        }
        Ok(())
    }
}

fn describe(guarded: &Guarded, at: usize, (got, wanted): (f64, f64), [low, high]: [f64; 2], dtype: DType) -> Failure {
    let element = guarded.element_name(at);
    format!("{element} is {got}, but the reference gives {wanted}, which allows {dtype} values from {low} to {high}")
        .into()
}
