//! Runs one case, and judges it.

use tilewright_dsl::parameter::Kind;

use super::case::Case;
use super::guarded::{Guarded, Maker, Placement, Role};
use super::values::{Pattern, Values};
use super::{Failure, FamilyTest};
use crate::kernel::{MOST_ARGUMENTS, Value};
use crate::reference::{Broadcast, GemmCheck};
use crate::{DType, Device, Element, Gemm, GemmVariant, rounding};

/// Covers a drawn case whole. Of the steady state on a GPU, it samples every tile.
const CHECKED_MULTIPLY_ADDS: u64 = 1 << 28;
const SAMPLED_MULTIPLY_ADDS: u64 = 1 << 25;

/// An argument of an epilogue.
enum Supplied {
    Number(DType, u64),
    Tensor(Box<Guarded>),
    Absent,
}

impl Supplied {
    fn new(maker: &Maker, (name, kind): (&str, Kind), case: &Case, values: &mut Values) -> Result<Self, Failure> {
        let [m, n, _] = case.shape;
        let vector = |dtype, len| (dtype, [1, len], Placement::DENSE);
        let (role, layout, words) = match kind {
            Kind::Scalar(dtype) => return Ok(Self::Number(dtype, values.scalar(dtype))),
            Kind::Scale => (Role::Read, vector(DType::F32, 1), vec![values.scalar(DType::F32)]),
            Kind::PerRow(dtype) => (Role::Read, vector(dtype, m), values.floats(dtype, Pattern::Normal, m)),
            Kind::PerColumn(dtype) => (Role::Read, vector(dtype, n), values.floats(dtype, Pattern::Normal, n)),
            Kind::Spread => {
                let made = case.spread.map(|spread| spread.make(maker, name, case, values)).transpose()?;
                return Ok(made.map(Box::new).map_or(Self::Absent, Self::Tensor));
            }
            Kind::AbsMax => (Role::Updated, vector(DType::F32, 1), vec![0]),
            Kind::Output => (Role::Written, (DType::F32, [m, n], case.placements[2]), vec![]),
            other => return Err(format!("{name} is a {other:?}, for which no values can be drawn").into()),
        };
        maker.make((name, role), layout, words).map(Box::new).map(Self::Tensor)
    }

    fn value(&self) -> Value<'_> {
        match self {
            Self::Number(_, word) => Value::Word(*word),
            Self::Tensor(guarded) => Value::Tensor(&guarded.matrix),
            Self::Absent => Value::Absent,
        }
    }

    /// What the reference gets for it.
    fn exact(&self, kind: Kind) -> crate::Result<Exact> {
        Ok(match self {
            Self::Number(dtype, word) => Exact::Whole(vec![rounding::widen(*dtype, *word)]),
            Self::Tensor(guarded) if kind == Kind::Spread => Exact::Each(Broadcast::read(&guarded.matrix)?),
            Self::Tensor(guarded) if kind != Kind::Output => Exact::Whole(guarded.matrix.to_f64()?),
            _ => Exact::Whole(Vec::new()),
        })
    }
}

/// An argument as a `reference:` clause gets it.
enum Exact {
    Whole(Vec<f64>),
    /// Only the value at the element in hand.
    Each(Broadcast),
}

impl Exact {
    fn at(&self, at: [usize; 3]) -> &[f64] {
        match self {
            Self::Whole(values) => values,
            Self::Each(values) => std::slice::from_ref(values.at(at)),
        }
    }
}

impl FamilyTest {
    pub(super) fn trial(&self, device: &Device, variant: &GemmVariant, case: &Case) -> Result<(), Failure> {
        let (case, maker) = (&case.posed(), Maker { device, guards: case.guards, planes: case.planes });
        let (mut values, [m, n, k]) = (Values(case.seed), case.shape);
        let inputs = if case.swap { (variant.inputs.1, variant.inputs.0) } else { variant.inputs };
        let mut operand = |name, dtype, shape: [usize; 2], placement| {
            let words = values.floats(dtype, case.pattern, maker.count(shape, placement));
            maker.make((name, Role::Read), (dtype, shape, placement), words)
        };
        let a = operand("A", inputs.0, [m, k], case.placements[0])?;
        let b = operand("B", inputs.1, [k, n], case.placements[1])?;
        let (role, count) = match &case.options {
            Some(options) if options.updates(case.output) => (Role::Updated, maker.count([m, n], case.placements[2])),
            _ => (Role::Written, 0),
        };
        let words = values.floats(case.output, Pattern::Normal, count);
        let d = maker.make(("D", role), (case.output, [m, n], case.placements[2]), words)?;
        let fused = case.options.as_ref().map(|options| options.make(&maker, case, &mut values)).transpose()?;
        let scale = |scale: &f32| {
            maker.make(("a scale", Role::Read), (DType::F32, [1, 1], Placement::DENSE), [scale.to_word()])
        };
        let scales = case.scales.iter().flatten().map(scale).collect::<Result<Vec<_>, _>>()?;
        let supply = |(number, &kind)| Supplied::new(&maker, (&format!("argument {number}"), kind), case, &mut values);
        let supplied = (1..).zip(self.family.kinds).map(supply).collect::<Result<Vec<_>, _>>()?;

        let arguments: [_; MOST_ARGUMENTS] =
            std::array::from_fn(|i| supplied.get(i).map_or(Value::Absent, Supplied::value));
        let gemm = Gemm::new(&a.matrix, &b.matrix).family_of_values(self.family, arguments);
        let gemm = gemm.variant(variant.name).accumulation(variant.accumulation);
        let gemm = case.split.map_or(gemm, |parts| gemm.split(parts));
        let factors = scales.iter().map(|scale| scale.matrix.typed()).collect::<Result<Vec<_>, _>>()?;
        let gemm = if let [a, b] = &factors[..] { gemm.scales(a, b) } else { gemm };
        let gemm = fused.as_ref().map_or(gemm, |fused| fused.apply(gemm, &d.matrix)).swap_operands(case.swap);
        let check = GemmCheck::of(&gemm)?;
        gemm.run_into(&d.matrix)?;

        let extras = supplied.iter().filter_map(|it| if let Supplied::Tensor(it) = it { Some(&**it) } else { None });
        let extras = extras.chain(fused.iter().flat_map(|fused| &fused.guarded));
        [&d, &a, &b].into_iter().chain(&scales).chain(extras).try_for_each(Guarded::verify)?;
        let exact = supplied.iter().zip(self.family.kinds).map(|(argument, &kind)| argument.exact(kind));
        self.judge(check, case, &d, exact.collect::<Result<_, _>>()?)
    }

    fn judge(&self, mut check: GemmCheck<'_>, case: &Case, d: &Guarded, arguments: Vec<Exact>) -> Result<(), Failure> {
        if (d.matrix.len() * case.shape[2]) as u64 > CHECKED_MULTIPLY_ADDS {
            check = check.budget(SAMPLED_MULTIPLY_ADDS);
        }
        if case.is_exact() {
            check = check.exact();
        }
        match self.reference {
            Some(reference) => {
                let meaning = move |sum, at: [usize; 3]| {
                    let values: [_; MOST_ARGUMENTS] =
                        std::array::from_fn(|index| arguments.get(index).map_or(&[][..], |argument| argument.at(at)));
                    reference(sum, (at[1], at[2]), &values)
                };
                check = check.batch_epilogue(meaning, self.slack);
            }
            None if case.is_zero_mean() => check = check.zero_mean(),
            None => {}
        }
        let report = check.check(&d.matrix)?;
        if report.passed { Ok(()) } else { Err(format!("the check {report}").into()) }
    }
}
