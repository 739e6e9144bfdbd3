//! The three GEMMs of a linear layer (fprop, dgrad and wgrad), dense or grouped, on tensors that the caller owns. This
//! crate's layers and the Python package share them. Not a stable interface.

use std::ops::Range;

use tilewright::recipe::{Copies, Pass, Prelude, Quantized, Quantizer, Recipe, Role, Scaled, ScaledGemm};
use tilewright::{DType, Gemm, GroupedGemm, QuantizedWeights, Tensor};

use crate::launch::sums::Partial;
use crate::{Context, Result, rows};

/// A GEMM's two operands: x and W in fprop, dy and W in dgrad, and dy and x in wgrad.
#[allow(clippy::large_enum_variant, reason = "it lives for one call, which a box would slow")]
pub enum Factors {
    Wide(Tensor, Tensor),
    /// x and a quantised weight. Only fprop takes these.
    Frozen(Tensor, QuantizedWeights),
    /// Operands that a recipe has quantised, each with K as its last axis.
    Narrow(Recipe, Box<[Scaled; 2]>),
}

impl Factors {
    /// Quantises `prelude(x)` and W. Also returns the transposed copies that `keeps` asks for, for [`Self::backward`].
    ///
    /// An operand that is among `ready` is not quantised again, and gets no transposed copy. W is scaled by its own amax in
    /// every recipe: nothing tells a layer that its weight has been replaced.
    pub fn forward(
        context: &Context,
        [of_x, of_weight]: [Quantizer; 2],
        prelude: Prelude<'_>,
        [x, weight]: [&Tensor; 2],
        [ready_x, ready_weight]: [Option<Scaled>; 2],
        keeps: [bool; 2],
    ) -> Result<(Self, [Option<Scaled>; 2])> {
        let recipe = of_x.recipe();
        let cast = |ready: Option<Scaled>, quantizer, prelude, tensor, is_kept| -> Result<_> {
            if let Some(ready) = ready {
                return Ok((ready, None));
            }
            let copies = if is_kept { Copies::Both } else { Copies::Rowwise };
            let both = quantize(context, quantizer, prelude, tensor, copies)?;
            Ok((both.rowwise().expect("it was asked for").clone(), both.columnwise().cloned()))
        };
        let cast_x = || cast(ready_x, of_x, prelude, x, keeps[0]);
        let cast_weight = || cast(ready_weight, of_weight.ignoring_history(), Prelude::None, weight, keeps[1]);
        // x is likely to be in L2, so it goes first. But with a `Ledger`, W's amax decides if x's history is valid.
        let [x, weight] = match recipe {
            Recipe::Delayed(_) => cast_weight().and_then(|weight| Ok([cast_x()?, weight]))?,
            _ => [cast_x()?, cast_weight()?],
        };
        Ok((Self::Narrow(recipe, Box::new([x.0, weight.0])), [x.1, weight.1]))
    }

    /// Quantises `prelude(dy)`. Returns wgrad's operands if given x's transpose, and dgrad's if given W's.
    pub fn backward(
        context: &Context,
        of_dy: Quantizer,
        [x, weight]: [Option<Scaled>; 2],
        prelude: Prelude<'_>,
        dy: &Tensor,
    ) -> Result<[Option<Self>; 2]> {
        let copies = match (&x, &weight) {
            (None, None) => return Ok([None, None]),
            (Some(_), None) => Copies::Columnwise,
            (None, Some(_)) => Copies::Rowwise,
            (Some(_), Some(_)) => Copies::Both,
        };
        let (recipe, dy) = (of_dy.recipe(), quantize(context, of_dy, prelude, dy, copies)?);
        let pair =
            |dy: Option<&Scaled>, other: Option<Scaled>| Some(Self::Narrow(recipe, Box::new([dy?.clone(), other?])));
        Ok([pair(dy.columnwise(), x), pair(dy.rowwise(), weight)])
    }
}

/// Adapts a module's recipe to one linear layer. `index` is the layer's index in the module.
pub(crate) fn adapted(recipe: Recipe, is_grouped: bool, index: u64) -> Recipe {
    match recipe {
        Recipe::Nvfp4(settings) => settings.seed(settings.seed.wrapping_add(index)).into(),
        // A 128x128 block of tokens could span two groups.
        Recipe::Block(settings) if is_grouped => {
            settings.squares(settings.squares.filter(|&role| role == Role::Weight)).into()
        }
        _ => recipe,
    }
}

/// A GEMM's optional arguments.
#[derive(Default)]
pub struct Extras<'a> {
    /// Restricts an ungrouped fprop or dgrad to these rows of the first operand.
    pub rows: Option<Range<usize>>,
    pub bias: Option<&'a Tensor>,
    /// C, a matrix to add. Of the grouped passes only wgrad takes one, and it must be the output itself.
    pub plus: Option<&'a Tensor>,
    pub spare_sms: u32,
}

/// Queues the GEMM of one pass, which writes `to`.
pub fn multiply(
    context: &Context,
    (pass, factors): (Pass, &Factors),
    sizes: Option<&Tensor<i32>>,
    Extras { rows, bias, plus, spare_sms }: Extras<'_>,
    to: &Tensor,
) -> Result<()> {
    let dense = |product: Gemm<'_>| {
        let product = product.portable(context.is_portable).on(&context.stream).spare_sms(spare_sms);
        let product = bias.map_or(product, |bias| product.bias(bias));
        plus.map_or(product, |c| product.plus(1.0, c)).run_into(to)
    };
    let grouped = |product: GroupedGemm<'_>| {
        let product = product.portable(context.is_portable).on(&context.stream).add_to_output(plus.is_some());
        bias.map_or(product, |bias| product.bias(bias)).run_into(to)
    };
    let cut = |first: &Tensor| first.narrow(0, rows.clone().unwrap_or(0..first.shape()[0]));
    Ok(match (factors, sizes, pass) {
        (Factors::Wide(x, weight), None, Pass::Fprop) => dense(Gemm::new(&cut(x)?, &weight.t())),
        (Factors::Wide(dy, weight), None, Pass::Dgrad) => dense(Gemm::new(&cut(dy)?, weight)),
        (Factors::Wide(dy, x), None, Pass::Wgrad) => dense(Gemm::new(&dy.t(), x)),
        (Factors::Wide(x, weight), Some(sizes), Pass::Fprop) => grouped(GroupedGemm::forward(x, weight, sizes)),
        (Factors::Wide(dy, weight), Some(sizes), Pass::Dgrad) => grouped(GroupedGemm::dgrad(dy, weight, sizes)),
        (Factors::Wide(dy, x), Some(sizes), Pass::Wgrad) => grouped(GroupedGemm::wgrad(dy, x, sizes)),
        (Factors::Frozen(x, weight), None, _) => dense(Gemm::quantized(&cut(x)?, weight)),
        (Factors::Frozen(x, weight), Some(sizes), _) => grouped(GroupedGemm::forward_quantized(x, weight, sizes)),
        (Factors::Narrow(recipe, both), ..) => {
            let part = rows.clone().map(|rows| both[0].rows(rows)).transpose()?;
            let product =
                ScaledGemm::new(part.as_ref().unwrap_or(&both[0]), &both[1]).accumulation(recipe.accumulation(pass));
            let product = product.portable(context.is_portable).on(&context.stream).spare_sms(spare_sms);
            let product = match (sizes, pass) {
                (None, _) => plus.map_or(product, |c| product.plus(1.0, c)),
                (Some(sizes), Pass::Wgrad) => product.grouped_sums(sizes).add_to_output(plus.is_some()),
                (Some(sizes), _) => product.grouped_rows(sizes),
            };
            bias.map_or(product, |bias| product.bias(bias)).run_into(to)
        }
    }?)
}

/// Writes the sum of each group's rows of dy to a row-major \[groups, out\].
pub fn bias_gradients(context: &Context, dy: &Tensor, sizes: &Tensor<i32>, to: &Tensor<f32>) -> Result<()> {
    if dy.dtype() == DType::BF16 {
        return Partial::of(context, &rows::contiguous(context, &dy.typed()?)?, Some(sizes))?
            .finish(context, to, false);
    }
    // The column-sum kernels take only bf16. A wgrad with no columns computes just the bias gradient.
    let nothing = dy.narrow(1, ..0)?;
    let product = GroupedGemm::wgrad(dy, &nothing, sizes).bias_gradient(to);
    product.portable(context.is_portable).on(&context.stream).run::<f32>()?;
    Ok(())
}

fn quantize(
    context: &Context,
    quantizer: Quantizer,
    prelude: Prelude<'_>,
    x: &Tensor,
    copies: Copies,
) -> Result<Quantized> {
    let quantizer = quantizer.on(&context.stream).portable(context.is_portable);
    let quantized = quantizer.allocate(&prelude.shape(x), copies)?;
    quantizer.quantize_after(prelude, x, &quantized)?;
    Ok(quantized)
}
