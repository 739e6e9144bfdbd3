//! Runs one case, and checks its outputs.

use std::rc::Rc;

use tilewright_dsl::data::Schema;
use tilewright_dsl::parameter::Kind;

use super::case::Case;
use super::case::fused::Fused;
use super::case::groups::{GroupedCall, Groups};
use super::guarded::{Guarded, Maker, Placement, Role};
use super::indirect::Shuffled;
use super::outputs::{Clause, Exact};
use super::values::{Pattern, Values};
use super::{Failure, FamilyTest, blocks, weights};
use crate::device::{Device, Tensor};
use crate::launch::{Value, is_written};
use crate::ops::gemm::Gemm;
use crate::reference::{Broadcast, GemmCheck, GroupedCheck, Report};
use crate::{DType, GemmVariant, Side, rounding};

/// Cases up to this size, as all drawn ones are, are checked in full. Larger ones are sampled in every tile.
pub(super) const CHECKED_MULTIPLY_ADDS: u64 = 1 << 28;
const SAMPLED_MULTIPLY_ADDS: u64 = 1 << 25;
/// The least sampling budget for each group. With less, a check would skip whole groups.
const SAMPLED_OF_A_GROUP: u64 = 1 << 22;

/// An argument of an epilogue.
enum Supplied {
    Number(DType, u64),
    /// A `bool`, a struct or an array.
    Halves(Vec<u32>),
    Tensor(Box<Guarded>),
    Absent,
}

impl Supplied {
    fn new(maker: &Maker, (name, kind): (&str, Kind), case: &Case, values: &mut Values) -> Result<Self, Failure> {
        let [m, n, _] = case.shape;
        let vector = |dtype, len| (dtype, [1, len], Placement::DENSE);
        let (role, layout, words) = match kind {
            Kind::Scalar(dtype) => return Ok(Self::Number(dtype, values.scalar(dtype))),
            Kind::Flag => return Ok(Self::Halves(values.halves(Schema::Flag))),
            Kind::Data(&schema) => return Ok(Self::Halves(values.halves(schema))),
            Kind::Scale => (Role::Read, vector(DType::F32, 1), vec![values.scalar(DType::F32)]),
            Kind::PerRow(dtype) => {
                let words = case.blank_unused(values.floats(dtype, Pattern::Normal, m), [1, m], [None, Some(0)]);
                (Role::Read, vector(dtype, m), words)
            }
            Kind::PerColumn(dtype) => (Role::Read, vector(dtype, n), values.floats(dtype, Pattern::Normal, n)),
            Kind::Spread => {
                let made = case.spread.map(|spread| spread.make(maker, name, case, values)).transpose()?;
                return Ok(made.map(Box::new).map_or(Self::Absent, Self::Tensor));
            }
            Kind::AbsMax => (Role::Updated, vector(DType::F32, 1), vec![0]),
            Kind::Output => (Role::Written, (DType::F32, [m, n], case.placements[2]), vec![]),
            other => return Err(format!("{name} is a {other:?}, for which no values can be drawn").into()),
        };
        let mut made = maker.make((name, role), layout, words)?;
        made.rows = case.groups.as_ref().filter(|_| kind == Kind::Output).and_then(Groups::output_rows);
        Ok(Self::Tensor(Box::new(made)))
    }

    fn value(&self) -> Value<'_> {
        match self {
            Self::Number(_, word) => Value::Word(*word),
            Self::Halves(halves) => Value::Halves(halves),
            Self::Tensor(guarded) => Value::Tensor(&guarded.matrix),
            Self::Absent => Value::Absent,
        }
    }

    /// The argument as the `reference:` clause receives it.
    fn exact(&self, kind: Kind) -> crate::Result<Exact> {
        Ok(match self {
            Self::Number(dtype, word) => Exact::Whole(vec![rounding::widen(*dtype, *word)]),
            Self::Halves(halves) => Exact::Whole(halves.iter().map(|&half| half.into()).collect()),
            Self::Tensor(guarded) if kind == Kind::Spread => Exact::Each(Broadcast::read(&guarded.matrix)?),
            Self::Tensor(guarded) if is_written(kind) => Exact::Written(kind, guarded.matrix.clone()),
            Self::Tensor(guarded) => Exact::Whole(guarded.matrix.to_f64()?),
            Self::Absent => Exact::Whole(Vec::new()),
        })
    }
}

struct Trial<'a> {
    test: &'a FamilyTest,
    variant: &'a GemmVariant,
    case: &'a Case,
    maker: Maker<'a>,
    /// A, B and D.
    matrices: [Guarded; 3],
    scales: Vec<Guarded>,
    fused: Option<Fused>,
    supplied: Vec<Supplied>,
}

impl FamilyTest {
    pub(super) fn trial(&self, device: &Device, variant: &GemmVariant, case: &Case) -> Result<(), Failure> {
        if let Some(strips) = self.family.strips {
            return self.strip_trial(strips, device, variant, case);
        }
        let (case, mut values) = (&case.suited_to(variant).posed(), Values(case.seed));
        let mut trial = Trial::new(self, device, variant, case, &mut values)?;
        match &case.groups {
            Some(groups) => {
                trial.fused.as_mut().map(|fused| fused.pose(groups.call)).transpose()?;
                trial.run_grouped(groups, &mut values)
            }
            None => trial.run_dense(),
        }
    }
}

pub(super) fn verdict(report: &Report) -> Result<(), Failure> {
    if report.passed { Ok(()) } else { Err(format!("the check {report}").into()) }
}

impl<'a> Trial<'a> {
    fn new(
        test: &'a FamilyTest,
        device: &'a Device,
        variant: &'a GemmVariant,
        case: &'a Case,
        values: &mut Values,
    ) -> Result<Self, Failure> {
        let (maker, [m, n, _]) = (Maker { device, guards: case.guards, planes: case.planes }, case.shape);
        let inputs = if case.swap { (variant.inputs.1, variant.inputs.0) } else { variant.inputs };
        let a = case.operand(&maker, values, inputs.0, [0, 2])?;
        let b = case.operand(&maker, values, inputs.1, [2, 1])?;
        let (role, count) =
            if case.updates() { (Role::Updated, maker.count([m, n], case.placements[2])) } else { (Role::Written, 0) };
        let words = values.floats(case.output, Pattern::Normal, count);
        let mut d = maker.make(("D", role), (case.output, [m, n], case.placements[2]), words)?;
        d.rows = case.groups.as_ref().filter(|groups| groups.call == GroupedCall::MASKED).and_then(Groups::output_rows);
        let fused = case.options.as_ref().map(|options| options.make(&maker, case, values)).transpose()?;
        let scales = case.scales.iter().flatten().map(|&scale| maker.scale(scale)).collect::<Result<_, _>>()?;
        let supply = |(number, &kind)| Supplied::new(&maker, (&format!("argument {number}"), kind), case, values);
        let supplied = (1..).zip(test.family.kinds).map(supply).collect::<Result<_, _>>()?;
        Ok(Self { test, variant, case, maker, matrices: [a, b, d], scales, fused, supplied })
    }

    /// Forces the variant under test, with the case's epilogue arguments and split-K.
    fn forced<'b>(&'b self, gemm: Gemm<'b>) -> Gemm<'b> {
        let arguments = std::array::from_fn(|index| self.supplied.get(index).map_or(Value::Absent, Supplied::value));
        let gemm = Gemm { family: self.test.family, arguments, split: self.case.split, ..gemm };
        gemm.variant(self.variant.name).accumulation(self.variant.accumulation)
    }

    fn factors(&self) -> crate::Result<Vec<Tensor<f32>>> {
        self.scales.iter().map(|scale| scale.matrix.typed()).collect()
    }

    fn verify(&self) -> Result<(), Failure> {
        let extras =
            self.supplied.iter().filter_map(|it| if let Supplied::Tensor(it) = it { Some(&**it) } else { None });
        let extras = extras.chain(self.fused.iter().flat_map(|fused| &fused.guarded));
        self.matrices.iter().rev().chain(&self.scales).chain(extras).try_for_each(Guarded::verify)
    }

    /// The family's `reference:` clause, with this case's arguments.
    fn clause(&self) -> crate::Result<Option<Rc<Clause>>> {
        let exact = self.supplied.iter().zip(self.test.family.kinds).map(|(argument, &kind)| argument.exact(kind));
        let arguments = exact.collect::<crate::Result<_>>()?;
        Ok(self.test.reference.map(|reference| Clause::new(reference, arguments, self.test.slack)))
    }

    fn run_dense(&self) -> Result<(), Failure> {
        let (Self { test, variant, case, .. }, factors) = (self, self.factors()?);
        let [a, b, d] = self.matrices.each_ref().map(|guarded| &guarded.matrix);
        let weights = weights::make(variant, case, b)?;
        let gemm = self.forced(weights.as_ref().map_or(Gemm::new(a, b), |weights| Gemm::quantized(a, weights)));
        let gemm = if let [a, b] = &factors[..] { gemm.scales(a, b) } else { gemm };
        let blocks = blocks::make(variant, case, [a, b])?;
        let gemm = blocks.as_ref().map_or(gemm, |blocks| blocks.apply(gemm));
        let gemm = self.fused.as_ref().map_or(gemm, |fused| fused.apply(gemm, d)).swap_operands(case.swap);
        let mut check = GemmCheck::of(&gemm)?;
        gemm.run_into(d)?;
        self.verify()?;

        if (d.len() * case.shape[2]) as u64 > CHECKED_MULTIPLY_ADDS {
            check = check.budget(SAMPLED_MULTIPLY_ADDS);
        }
        if case.is_exact() {
            check = check.exact();
        }
        let Some(clause) = self.clause()? else {
            return verdict(&if case.is_zero_mean() { check.zero_mean() } else { check }.check(d)?);
        };
        let mut check = Some(check);
        clause.judge(d, |output, _, meaning| {
            check = check.take().map(|check| check.batch_epilogue(meaning, test.slack));
            check.as_ref().expect("it was just put back").check(output)
        })
    }

    fn run_grouped(&self, groups: &Groups, values: &mut Values) -> Result<(), Failure> {
        let (Self { test, variant, case, maker, .. }, factors) = (self, self.factors()?);
        let ([a, b, d], count) = (self.matrices.each_ref().map(|guarded| &guarded.matrix), groups.sizes.len());
        let words = groups.sizes.iter().map(|&size| size as u64);
        let list = maker.make(("the sizes", Role::Read), (DType::I32, [1, count], Placement::DENSE), words)?;
        // Half of the wgrads that update their output do so through `add_to_output`.
        let adds = case.updates() && groups.call == GroupedCall::WGRAD && case.seed & 4 == 0;
        let has_gradient =
            groups.bias_gradient && variant.tile.scales.is_none() && variant.tile.gather != Some(Side::A);
        let gradient = has_gradient.then(|| {
            let (role, len) = if adds { (Role::Updated, count * case.shape[0]) } else { (Role::Written, 0) };
            let layout = (DType::F32, [count, case.shape[0]], Placement::DENSE);
            maker.make(("the bias's gradient", role), layout, values.floats(DType::F32, Pattern::Normal, len))
        });
        let gradient = gradient.transpose()?;
        let sums = gradient.as_ref().map(|gradient| gradient.matrix.typed()).transpose()?;
        let (mut operands, sizes) = (groups.call.pose([a, b]), list.matrix.reshape([count])?.typed()?);
        let mut gather = None;
        if let Some(side) = variant.tile.gather {
            let operand = &mut operands[side as usize];
            let layout = (&*operand, case.placements[side as usize].spacing);
            let (Shuffled { source, indices }, _) = Shuffled::of(maker, layout, groups.end(), values)?;
            (*operand, gather) = (source.matrix, Some((side, indices)));
        }

        let weights = weights::make(variant, case, b)?;
        let mut gemm = groups.call.product(&operands, weights.as_ref(), &sizes);
        gemm.given = self.forced(gemm.given);
        let gemm = gather.as_ref().map_or(gemm, |(side, indices)| groups.call.gather(gemm, *side, indices));
        let gemm = if let [a, b] = &factors[..] { gemm.scales(a, b) } else { gemm };
        let blocks = blocks::make(variant, case, [a, b])?.map(|blocks| blocks.posed(groups.call));
        let gemm = blocks.as_ref().map_or(gemm, |blocks| blocks.apply_to_groups(gemm));
        let gemm = self.fused.as_ref().map_or(gemm, |fused| fused.apply_to_groups(gemm, d, adds));
        let gemm = groups.expected_rows.map_or(gemm, |rows| gemm.expected_rows(rows));
        let gemm = sums.as_ref().map_or(gemm, |sums| gemm.bias_gradient(sums));
        let mut check = GroupedCheck::of(&gemm, d)?;
        gemm.run_into(d)?;
        self.verify()?;
        gradient.iter().chain([&list]).try_for_each(Guarded::verify)?;

        if case.shape.iter().product::<usize>() as u64 > CHECKED_MULTIPLY_ADDS {
            check = check.budget(SAMPLED_MULTIPLY_ADDS.max(count as u64 * SAMPLED_OF_A_GROUP));
        }
        if case.is_exact() && !self.fused.as_ref().is_some_and(Fused::has_single_scales) {
            check = check.exact();
        }
        let Some(clause) = self.clause()? else { return verdict(&check.check(d)?) };
        let mut check = Some(check);
        clause.judge(d, |output, is_d, meaning| {
            check = check.take().map(|check| check.epilogue(meaning, test.slack));
            let check = check.as_ref().expect("it was just put back");
            if is_d { check.check(output) } else { check.check_groups(output) }
        })
    }
}
