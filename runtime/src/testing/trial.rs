//! Runs one case, and judges it.

use tilewright_dsl::parameter::Kind;

use super::case::Case;
use super::guarded::{Guarded, Maker, Placement, Role};
use super::values::{Pattern, Values};
use super::{Failure, FamilyTest};
use crate::kernel::{MOST_ARGUMENTS, Value};
use crate::reference::GemmCheck;
use crate::{DType, Device, Element, Gemm, GemmVariant, rounding};

/// Covers a drawn case whole. Of the steady state on a GPU, it samples every tile.
const CHECKED_MULTIPLY_ADDS: u64 = 1 << 28;
const SAMPLED_MULTIPLY_ADDS: u64 = 1 << 25;

/// An argument of an epilogue.
enum Supplied {
    Number(DType, u64),
    Tensor(Box<Guarded>),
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
        }
    }

    /// What the reference gets for it.
    fn exact(&self, kind: Kind) -> crate::Result<Vec<f64>> {
        match self {
            Self::Number(dtype, word) => Ok(vec![rounding::widen(*dtype, *word)]),
            Self::Tensor(_) if kind == Kind::Output => Ok(Vec::new()),
            Self::Tensor(guarded) => guarded.matrix.to_f64(),
        }
    }
}

impl FamilyTest {
    pub(super) fn trial(&self, device: &Device, variant: &GemmVariant, case: &Case) -> Result<(), Failure> {
        let (maker, mut values, [m, n, k]) = (Maker { device, guards: case.guards }, Values(case.seed), case.shape);
        let mut operand = |name, dtype, shape: [usize; 2], placement| {
            let words = values.floats(dtype, case.pattern, shape[0] * shape[1]);
            maker.make((name, Role::Read), (dtype, shape, placement), words)
        };
        let a = operand("A", variant.inputs.0, [m, k], case.placements[0])?;
        let b = operand("B", variant.inputs.1, [k, n], case.placements[1])?;
        let d = maker.make(("D", Role::Written), (case.output, [m, n], case.placements[2]), [])?;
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
        match &scales[..] {
            [a, b] => gemm.scales(&a.matrix.typed()?, &b.matrix.typed()?).run_into(&d.matrix)?,
            _ => gemm.run_into(&d.matrix)?,
        }

        let extras = supplied.iter().filter_map(|it| if let Supplied::Tensor(it) = it { Some(&**it) } else { None });
        [&d, &a, &b].into_iter().chain(&scales).chain(extras).try_for_each(Guarded::verify)?;
        let exact = supplied.iter().zip(self.family.kinds).map(|(argument, &kind)| argument.exact(kind));
        let exact = exact.collect::<Result<Vec<_>, _>>()?;
        self.judge(variant, case, [&a, &b, &d], &exact.iter().map(Vec::as_slice).collect::<Vec<_>>())
    }

    fn judge(
        &self,
        variant: &GemmVariant,
        case: &Case,
        [a, b, d]: [&Guarded; 3],
        arguments: &[&[f64]],
    ) -> Result<(), Failure> {
        let scale = case.scales.into_iter().flatten().map(f64::from).product();
        let mut check = GemmCheck::new(&a.matrix, &b.matrix).scale(scale).accumulation(variant.accumulation);
        if case.shape.iter().product::<usize>() as u64 > CHECKED_MULTIPLY_ADDS {
            check = check.budget(SAMPLED_MULTIPLY_ADDS);
        }
        if case.is_exact() {
            check = check.exact();
        }
        let meaning = self.reference.map(|reference| move |sum, row, col| reference(sum, (row, col), arguments));
        match &meaning {
            Some(meaning) => check = check.epilogue(meaning, self.slack),
            None if case.is_zero_mean() => check = check.zero_mean(),
            None => {}
        }
        let report = check.check(&d.matrix)?;
        if report.passed { Ok(()) } else { Err(format!("the check {report}").into()) }
    }
}
