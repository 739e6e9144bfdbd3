//! Runs one case of a family with a `strip_epilogue:`, and holds each output to the family's `reference:` clause.

use tilewright_dsl::StripEpilogue;

use super::case::Case;
use super::guarded::{Maker, Placement, Role, Spacing, Stacking};
use super::kernel::{self, Argument, Expectation, Strides, Wishes};
use super::operands::Signature;
use super::values::{Pattern, Values};
use super::{Failure, FamilyTest};
use crate::device::{Device, Tensor};
use crate::launch::Value;
use crate::ops::gemm::Gemm;
use crate::{DType, Element, GemmVariant};

/// `scale` times A B, whose shape is `shape`. The operands are small integers, so every sum is exact.
fn product(a: &Tensor, b: &Tensor, shape: &[usize], scale: f32) -> crate::Result<Vec<u64>> {
    let ([a_planes, m, k], [b_planes, _, n]) = (a.extents(), b.extents());
    let narrowed = |matrix: &Tensor| matrix.to_f64().map(|all| all.into_iter().map(|it| it as f32).collect::<Vec<_>>());
    let (a, b, mut sums) = (narrowed(a)?, narrowed(b)?, vec![0f32; shape.iter().product()]);
    for (row, sums) in sums.chunks_mut(n.max(1)).enumerate() {
        let (a, b) = (&a[row % (a_planes * m) * k..][..k], &b[row / m % b_planes * k * n..]);
        for (&factor, terms) in a.iter().zip(b.chunks(n)) {
            sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
        }
    }
    Ok(sums.into_iter().map(|sum| (sum * scale).to_word()).collect())
}

impl FamilyTest {
    pub(super) fn strip_trial(
        &self,
        strips: &StripEpilogue,
        device: &Device,
        variant: &GemmVariant,
        case: &Case,
    ) -> Result<(), Failure> {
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
        let mut operand = |name, dtype, shape, placement| {
            let words = values.floats(dtype, Pattern::Integers, maker.count(shape, placement));
            maker.make((name, Role::Read), (dtype, shape, placement), words)
        };
        let a = operand("A", variant.inputs.0, [m, k], case.placements[0])?;
        let b = operand("B", variant.inputs.1, [k, n], case.placements[1])?;
        // A power of two that brings the sums to about 1 or 2, where activations bend.
        let scale = 1.0 / (k.isqrt().next_power_of_two() as f32);
        let scales = [maker.scale(4.0 * scale)?, maker.scale(0.25)?];

        let batch = case.planes.filter(|_| a.matrix.shape().len().max(b.matrix.shape().len()) == 3);
        let shape = [batch.as_slice(), &[m, n]].concat();
        let wishes: Vec<_> = strips.kinds.iter().map(|_| Wishes::default()).collect();
        let Some(mut arguments) = kernel::draw(device, &signature, &wishes, (&shape, strides, case.seed))? else {
            return Ok(());
        };
        let words = product(&a.matrix, &b.matrix, &shape, scale)?;
        let placement = Placement { stacking: Stacking::Apart { gap: 0 }, ..Placement::DENSE };
        let sums = Maker { planes: batch, ..maker }.make(
            ("the product", Role::Read),
            (DType::F32, [m, n], placement),
            words,
        )?;
        arguments.insert(0, Argument::Tensor(Box::new(sums)));
        let expectation = Expectation::new(&mut arguments, &strips.reference, self.slack)?;

        let Value::Tensor(d) = arguments[1].value() else { unreachable!("the first argument is an output") };
        let given = std::array::from_fn(|index| arguments.get(index + 2).map_or(Value::Absent, Argument::value));
        let [of_a, of_b] = [scales[0].matrix.typed()?, scales[1].matrix.typed()?];
        let gemm = Gemm::new(&a.matrix, &b.matrix).erased_family(self.family, given).scales(&of_a, &of_b);
        Gemm { split: case.split, ..gemm }.variant(variant.name).accumulation(variant.accumulation).run_into(d)?;
        [&a, &b].into_iter().chain(&scales).try_for_each(|guarded| guarded.verify())?;
        expectation.check(&arguments, n)
    }
}
