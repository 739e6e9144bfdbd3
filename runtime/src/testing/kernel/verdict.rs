//! Runs the reference on a case, and holds the device's results to it.

use tilewright_dsl::{Array, Hosted};

use super::arguments::Argument;
use crate::rounding;
use crate::testing::Failure;
use crate::testing::guarded::{Guarded, Role};
use crate::testing::operands::to_word;
use crate::testing::values::Values;

/// The most runs of the reference on perturbed inputs, which show how much rounding inside the kernel can matter. A
/// value at a rounding tie or a bin's edge crosses it in half of them.
const PERTURBED_RUNS: usize = 24;

/// What the reference makes of a case.
pub(in crate::testing) struct Expectation<'a> {
    reference: &'a dyn Fn(&mut [Hosted]),
    drawn: Vec<Hosted>,
    /// The positions of the float tensors.
    floats: Vec<usize>,
    exact: Vec<Hosted>,
    slack: f64,
}

/// One output, and the least and the greatest value that the reference has given for each of its elements.
struct Output<'a> {
    index: usize,
    guarded: &'a Guarded,
    found: Vec<f64>,
    spans: Vec<[f64; 2]>,
}

fn tensors(arguments: &[Argument]) -> impl Iterator<Item = (usize, &Guarded)> {
    arguments.iter().enumerate().filter_map(|(index, argument)| match argument {
        Argument::Tensor(guarded) => Some((index, &**guarded)),
        _ => None,
    })
}

fn given(hosted: &[Hosted], index: usize) -> &Array {
    hosted[index].as_ref().expect("a tensor that was drawn is present")
}

fn is_same(first: &Array, second: &Array) -> bool {
    first.iter().zip(second.iter()).all(|(a, b)| a == b || (a.is_nan() && b.is_nan()))
}

impl<'a> Expectation<'a> {
    /// Runs `reference`. An output whose earlier values make no difference to it is then filled with NaN on the device.
    pub fn new(arguments: &mut [Argument], reference: &'a dyn Fn(&mut [Hosted]), slack: f64) -> Result<Self, Failure> {
        let drawn: Vec<_> = arguments.iter().map(Argument::hosted).collect();
        let floats = tensors(arguments).filter(|(_, it)| it.matrix.dtype().is_float()).map(|(index, _)| index);
        let mut exact = drawn.clone();
        reference(&mut exact);
        let expectation = Self { reference, drawn, floats: floats.collect(), exact, slack };
        for &index in &expectation.floats {
            if let Argument::Tensor(guarded) = &mut arguments[index]
                && guarded.role != Role::Read
                && expectation.is_overwritten(index)
            {
                guarded.poison()?;
            }
        }
        Ok(expectation)
    }

    /// Runs the reference after `change` on each element of the tensors at `positions`.
    fn run_with(&self, positions: &[usize], mut change: impl FnMut(&mut f64)) -> Vec<Hosted> {
        let mut hosted = self.drawn.clone();
        for &index in positions {
            hosted[index].iter_mut().flat_map(|array| array.iter_mut()).for_each(&mut change);
        }
        (self.reference)(&mut hosted);
        hosted
    }

    fn is_overwritten(&self, output: usize) -> bool {
        let blanked = self.run_with(&[output], |value| *value = f64::NAN);
        blanked.iter().flatten().zip(self.exact.iter().flatten()).all(|(blanked, exact)| is_same(blanked, exact))
    }

    /// Checks every output, and that no other byte of any tensor has changed. `cols` is the width of the case.
    pub fn check(&self, arguments: &[Argument], cols: usize) -> Result<(), Failure> {
        let (mut outputs, mut noise) = (Vec::new(), Values(0));
        for (index, guarded) in tensors(arguments) {
            guarded.verify()?;
            if guarded.role != Role::Read {
                let exact = given(&self.exact, index);
                require_integers(guarded, exact)?;
                let spans = exact.iter().map(|&value| [value; 2]).collect();
                outputs.push(Output { index, guarded, found: guarded.final_values()?, spans });
            }
        }
        let compare = |outputs: &[Output]| outputs.iter().try_for_each(|output| self.compare(output, cols));
        for _ in 0..PERTURBED_RUNS {
            if compare(&outputs).is_ok() {
                return Ok(());
            }
            let run = self.run_with(&self.floats, |value| *value *= 1.0 + self.slack * (2.0 * noise.uniform() - 1.0));
            for output in &mut outputs {
                for ([low, high], &value) in output.spans.iter_mut().zip(given(&run, output.index).iter()) {
                    (*low, *high) = (low.min(value), high.max(value));
                }
            }
        }
        compare(&outputs)
    }

    fn compare(&self, output: &Output, cols: usize) -> Result<(), Failure> {
        let Output { index, guarded, found, spans } = output;
        let (dtype, exact) = (guarded.matrix.dtype(), given(&self.exact, *index));
        let finite = exact.iter().filter(|value| value.is_finite());
        let typical =
            (finite.map(|value| value * value).sum::<f64>() / exact.len() as f64).sqrt() + 1.0 / cols.max(1) as f64;
        let stored = |value: f64| rounding::widen(dtype, to_word(dtype, value));
        for (at, ((&got, &wanted), &[low, high])) in found.iter().zip(exact.iter()).zip(spans).enumerate() {
            let margin = self.slack * (wanted.abs() + typical);
            let (low, high) = match dtype.is_float() {
                false => (stored(low), stored(high)),
                true if (high - low + margin).is_finite() => (stored(low - margin), stored(high + margin)),
                true => (stored(wanted), stored(wanted)),
            };
            if (low..=high).contains(&got) || got == stored(wanted) || (got.is_nan() && wanted.is_nan()) {
                continue;
            }
            let reason = match is_same(exact, given(&self.drawn, *index)) {
                true => format!("the reference changes no element of {}, and leaves this one {wanted}", guarded.name),
                false => format!("the reference gives {wanted}, which allows {dtype} values from {low} to {high}"),
            };
            return Err(format!("{} is {got}, but {reason}", guarded.element_name(at)).into());
        }
        Ok(())
    }
}

/// Only the kernel's author knows how it rounds to an integer type.
fn require_integers(guarded: &Guarded, exact: &Array) -> Result<(), Failure> {
    let dtype = guarded.matrix.dtype();
    let Some(at) = exact.iter().position(|value| !dtype.is_float() && value.fract() != 0.0) else { return Ok(()) };
    let (element, value) = (guarded.element_name(at), exact[at]);
    Err(format!("the reference gives {value} for {element}, which holds {dtype}: round it as the kernel does").into())
}
