//! Runs one case of a family with a `strip_epilogue:`, and holds each output to the family's `reference:` clause.

use tilewright_dsl::StripEpilogue;

use super::blocks::Drawn;
use super::case::Case;
use super::case::groups::{GroupedCall, Groups};
use super::guarded::{Maker, Placement, Role, Spacing, Stacking};
use super::indirect::Shuffled;
use super::kernel::{self, Argument, Expectation, Strides};
use super::operands::Signature;
use super::values::{Pattern, Values};
use super::{Failure, FamilyTest, blocks};
use crate::device::{Device, Tensor};
use crate::launch::{SCALE_SIDE, Value};
use crate::ops::gemm::Gemm;
use crate::reference::microscaled::Unpacked;
use crate::{DType, Element, GemmVariant};

/// An operand's values, times any scales of blocks that are `side` long.
fn scaled(operand: &Tensor, scales: Option<&Tensor<f32>>, side: usize) -> crate::Result<Vec<f32>> {
    let mut values: Vec<_> = operand.to_f64()?.into_iter().map(|value| value as f32).collect();
    if let Some(scales) = scales {
        let ([_, rows, cols], [planes, down, across], scales) = (operand.extents(), scales.extents(), scales.to_vec()?);
        let block = |index: usize, len: usize, count: usize| if count == len { index } else { index / side };
        for (at, value) in values.iter_mut().enumerate() {
            let line = at / (rows * cols) % planes * down + block(at / cols % rows, rows, down);
            *value *= scales[line * across + block(at % cols, cols, across)];
        }
    }
    Ok(values)
}

/// `scale` times A B, whose shape is `shape`. The operands are small integers, so every sum is exact.
fn product(
    [a, b]: [&Tensor; 2],
    blocks: Option<&Drawn>,
    groups: Option<&Groups>,
    (shape, scale): (&[usize], f32),
) -> crate::Result<Vec<u64>> {
    let ([a, b], scales, side) = match blocks {
        Some(Drawn::Tiled(both)) => {
            let Unpacked { operands, scales } = Unpacked::new([a, b], both.each_ref())?;
            (operands, Some(scales), both[0].block.depth() as usize)
        }
        Some(Drawn::Plain(both)) => ([a.clone(), b.clone()], Some(both.clone()), SCALE_SIDE),
        None => ([a.clone(), b.clone()], None, SCALE_SIDE),
    };
    let ([a_planes, m, k], [b_planes, _, n]) = (a.extents(), b.extents());
    let of = |at: usize| scales.as_ref().map(|both| &both[at]);
    let (a, b) = (scaled(&a, of(0), side)?, scaled(&b, of(1), side)?);
    let start = |group: usize| groups.map_or(0, |groups| groups.sizes[..group].iter().sum());
    let mut sums = vec![0f32; shape.iter().product()];
    for (row, sums) in sums.chunks_mut(n.max(1)).enumerate() {
        let (plane, depth) = match groups.map(|groups| groups.call) {
            Some(GroupedCall::WGRAD) => (0, start(row / m)..start(row / m + 1)),
            None => (row / m % b_planes, 0..k),
            Some(_) => ((0..b_planes).take_while(|&group| start(group + 1) <= row).count(), 0..k),
        };
        let (a, b) = (&a[row % (a_planes * m) * k..][depth.clone()], &b[(plane * k + depth.start) * n..]);
        for (&factor, terms) in a.iter().zip(b.chunks(n)) {
            sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
        }
    }
    Ok(sums.into_iter().map(|sum| (sum * scale).to_word()).collect())
}

impl Case {
    /// The case with exact sums, and with every row of the product in a group, as a reference covers all of them.
    fn for_strips(&self) -> Self {
        let mut case = Self { pattern: Pattern::Integers, scales: None, swap: false, ..self.clone() };
        if let Some(groups) = case.groups.as_mut().filter(|groups| groups.call != GroupedCall::WGRAD) {
            (groups.call, case.placements[0].stacking) = match groups.call {
                GroupedCall::MASKED => (GroupedCall::FORWARD, Stacking::Shared),
                call => (call, case.placements[0].stacking),
            };
            case.shape[0] = groups.end();
        }
        case
    }
}

impl FamilyTest {
    pub(super) fn strip_trial(
        &self,
        strips: &StripEpilogue,
        device: &Device,
        variant: &GemmVariant,
        case: &Case,
    ) -> Result<(), Failure> {
        let case = &case.suited_to(variant).for_strips();
        let ([m, n, k], mut values) = (case.shape, Values(case.seed));
        // Only rows of whole vectors take the fast accesses.
        let (strides, n) = match case.placements[2].spacing {
            Spacing::Aligned { extra_chunks: 0 } if n > 16 => (Strides::Padded, n / 16 * 16),
            Spacing::Aligned { .. } => (Strides::Padded, n),
            Spacing::Scattered { .. } => (Strides::Mixed, n),
            _ => (Strides::Contiguous, n),
        };
        let signature = Signature::of_strips(strips);
        let n = n.next_multiple_of(signature.column_multiple());
        let maker = Maker { device, guards: case.guards, planes: case.planes };
        let case = &Case { shape: [m, n, k], ..case.clone() };
        let a = case.operand(&maker, &mut values, variant.inputs.0, [0, 2])?;
        let b = case.operand(&maker, &mut values, variant.inputs.1, [2, 1])?;
        // A power of two that brings the sums to about 1 or 2, where activations bend.
        let scale = 1.0 / (k.isqrt().next_power_of_two() as f32);
        let scales = [maker.scale(4.0 * scale)?, maker.scale(0.25)?];

        let (groups, stored) = (case.groups.as_ref(), [&a.matrix, &b.matrix]);
        let pose = |both: [&Tensor; 2]| groups.map_or(both.map(Tensor::clone), |groups| groups.call.pose(both));
        let (mut given, mut meant, mut gather) = (pose(stored), pose(stored), None);
        if let Some((side, groups)) = variant.tile.gather.zip(groups) {
            let (at, operand) = (side as usize, &given[side as usize]);
            let ([_, rows, cols], dtype) = (operand.extents(), operand.dtype());
            let layout = (operand, case.placements[at].spacing);
            let (Shuffled { source, indices }, words) = Shuffled::of(&maker, layout, groups.end(), &mut values)?;
            let copy =
                maker.make(("the gathered matrix", Role::Read), (dtype, [rows, cols], Placement::DENSE), words)?;
            (given[at], meant[at], gather) = (source.matrix, copy.matrix, Some((side, indices)));
        }
        let (meant, blocks) = (pose(meant.each_ref()), blocks::make(variant, case, stored)?);

        let batch = case.planes.filter(|_| match groups {
            Some(groups) => groups.call == GroupedCall::WGRAD,
            None => stored.iter().any(|matrix| matrix.shape().len() == 3),
        });
        let shape = [batch.as_slice(), &[m, n]].concat();
        let Some(mut arguments) = kernel::draw(device, &signature, &self.wishes.all, (&shape, strides, case.seed))?
        else {
            return Ok(());
        };
        let words = product(meant.each_ref(), blocks.as_ref(), groups, (&shape, scale))?;
        let placement = Placement { stacking: Stacking::Apart { gap: 0 }, ..Placement::DENSE };
        let sums = Maker { planes: batch, ..maker }.make(
            ("the product", Role::Read),
            (DType::F32, [m, n], placement),
            words,
        )?;
        arguments.insert(0, Argument::Tensor(Box::new(sums)));
        let expectation = Expectation::new(&mut arguments, &strips.reference, self.slack)?;

        let Value::Tensor(d) = arguments[1].value() else { unreachable!("the first argument is an output") };
        let others = std::array::from_fn(|index| arguments.get(index + 2).map_or(Value::Absent, Argument::value));
        let [of_a, of_b] = [scales[0].matrix.typed()?, scales[1].matrix.typed()?];
        let forced = Gemm { split: case.split, ..Gemm::new(&given[0], &given[1]) }.erased_family(self.family, others);
        let forced = forced.variant(variant.name).accumulation(variant.accumulation);
        if let Some(Groups { call, sizes, .. }) = groups {
            let sizes = device.upload(&sizes.iter().map(|&size| size as i32).collect::<Vec<_>>(), [sizes.len()])?;
            let (mut gemm, blocks) = (call.product(&given, None, &sizes), blocks.map(|blocks| blocks.posed(*call)));
            gemm.given = forced;
            let gemm = gather.as_ref().map_or(gemm, |(side, indices)| call.gather(gemm, *side, indices));
            blocks.as_ref().map_or(gemm, |blocks| blocks.apply_to_groups(gemm)).scales(&of_a, &of_b).run_into(d)?;
        } else {
            blocks.as_ref().map_or(forced, |blocks| blocks.apply(forced)).scales(&of_a, &of_b).run_into(d)?;
        }
        [&a, &b].into_iter().chain(&scales).try_for_each(|guarded| guarded.verify())?;
        expectation.check(&arguments, n)
    }
}
