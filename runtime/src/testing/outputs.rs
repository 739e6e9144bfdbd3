//! Checks each output of a family's epilogue against the family's `reference:` clause.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use tilewright_dsl::epilogue::{Given, Reference};
use tilewright_dsl::parameter::Kind;

use super::Failure;
use crate::device::Tensor;
use crate::launch::MAX_ARGUMENTS;
use crate::reference::{Broadcast, Report};

const EPILOGUE_HELP: &str = "help: what was found is the `epilogue`'s value, and what was expected is the `reference`'s. Make the \
                             two agree, or, if the epilogue only approximates, state its error with `slack`";

/// An output's expected value, given the scaled accumulator and its batch index, row and column.
pub(super) type Meaning = Box<dyn Fn(f64, [usize; 3]) -> f64>;

/// An argument as a `reference:` clause gets it.
pub(super) enum Exact {
    Whole(Vec<f64>),
    /// A broadcast operand, of which the clause gets only the value at the current element.
    Each(Broadcast),
    /// An `Output` or an `AbsMax`.
    Written(Kind, Tensor),
}

impl Exact {
    fn at(&self, at: [usize; 3]) -> &[f64] {
        match self {
            Self::Whole(values) => values,
            Self::Each(values) => std::slice::from_ref(values.at(at)),
            Self::Written(..) => &[],
        }
    }
}

/// A `reference:` clause with one case's arguments.
pub(super) struct Clause {
    reference: Reference,
    arguments: Vec<Exact>,
    slack: f64,
    /// Whether the clause failed to call `expect` on a written argument for some element.
    is_silent: Cell<bool>,
}

impl Clause {
    pub fn new(reference: Reference, arguments: Vec<Exact>, slack: f64) -> Rc<Self> {
        Rc::new(Self { reference, arguments, slack, is_silent: Cell::new(false) })
    }

    /// The expected value of D, or of the written argument at index `argument`.
    fn value(&self, argument: Option<usize>, sum: f64, at: [usize; 3]) -> f64 {
        let given: [_; MAX_ARGUMENTS] = std::array::from_fn(|index| Given {
            values: self.arguments.get(index).map_or(&[][..], |argument| argument.at(at)),
            ..Given::default()
        });
        let of_d = (self.reference)(sum, (at[1], at[2]), &given);
        let Some(index) = argument else { return of_d };
        given[index].expected.get().unwrap_or_else(|| {
            self.is_silent.set(true);
            f64::NAN
        })
    }

    /// Checks every output. `check` gets a matrix, whether that matrix is `d`, and its expected values.
    pub fn judge(
        self: &Rc<Self>,
        d: &Tensor,
        mut check: impl FnMut(&Tensor, bool, Meaning) -> crate::Result<Report>,
    ) -> Result<(), Failure> {
        let meaning = |argument| -> Meaning {
            let clause = self.clone();
            Box::new(move |sum, at| clause.value(argument, sum, at))
        };
        let report = check(d, true, meaning(None))?;
        if !report.passed {
            return Err(format!("the check {report}\n{EPILOGUE_HELP}").into());
        }
        for (index, argument) in self.arguments.iter().enumerate() {
            let Exact::Written(kind, written) = argument else { continue };
            let complaint = if *kind == Kind::Output {
                let report = check(written, false, meaning(Some(index)))?;
                (!report.passed).then(|| format!("the check {report}"))
            } else {
                // D's check evaluates each element across its accumulator's error bound, which also bounds the amax.
                let (ranges, of_d, of_amax) =
                    (Rc::new(RefCell::new(Ranges::default())), meaning(None), meaning(Some(index)));
                let seen = ranges.clone();
                let watching = move |sum, at| {
                    seen.borrow_mut().include(at, of_amax(sum, at));
                    of_d(sum, at)
                };
                let report = check(d, true, Box::new(watching))?;
                ranges.take().complaint(written.to_f64()?[0], self.slack, report.checked >= report.total)
            };
            let number = index + 1;
            if self.is_silent.get() {
                return Err(format!(
                    "argument {number} is written, and the `reference` does not say with what\nhelp: name it in the \
                     `reference`, and call `expect(value)` on it for every element"
                )
                .into());
            } else if let Some(complaint) = complaint {
                return Err(format!("in argument {number}, {complaint}\n{EPILOGUE_HELP}").into());
            }
        }
        Ok(())
    }
}

/// Each element's least and greatest possible contribution to an amax. Both are NaN if it can only be NaN.
#[derive(Default)]
struct Ranges(HashMap<[usize; 3], [f64; 2]>);

impl Ranges {
    fn include(&mut self, at: [usize; 3], value: f64) {
        let [low, high] = self.0.entry(at).or_insert([value; 2]);
        (*low, *high) = (low.min(value), high.max(value));
    }

    /// Says why `found` is a wrong amax, if it is. Unless every element was checked, there is only a lower bound.
    fn complaint(&self, found: f64, slack: f64, is_whole: bool) -> Option<String> {
        let (mut least, mut most, mut is_nan) = (0f64, 0f64, false);
        for &[low, high] in self.0.values() {
            (least, most) = (least.max(low).max(-high), most.max(high).max(-low));
            is_nan |= low.is_nan();
        }
        let (least, most) = (least * (1.0 - slack) - slack, most * (1.0 + slack) + slack);
        let (least, most) = (f64::from(least as f32), if is_whole { f64::from(most as f32) } else { f64::INFINITY });
        let is_right = if found.is_nan() { is_nan || !is_whole } else { !is_nan && (least..=most).contains(&found) };
        let expected = if is_nan { "NaN".to_owned() } else { format!("from {least} to {most}") };
        (!is_right).then(|| format!("the amax is {found}, and should be {expected}"))
    }
}
