//! The linear layers of a mixture of experts.

use tilewright::{GroupedGemm, Tensor, bf16};

use crate::error::require;
use crate::projection::{Beside, Kept, Mode, Projection};
use crate::{Context, Module, Options, Parts, Result, Saved, rows};

const NAME: &str = "GroupedLinear";

/// A [`Linear`](crate::Linear) for each group of rows, with the parameters `weight` \[groups, out, in\] and `bias`
/// \[groups, out\].
///
/// Rows are sorted by group. The groups' sizes lie on the device, and follow the rules of [`GroupedGemm`]. Under a recipe,
/// each group has scales of its own, no block of scales spans two groups, and rows after the last group are never read.
#[derive(Debug)]
pub struct GroupedLinear(Projection);

impl GroupedLinear {
    /// Creates `num_gemms` experts. Reads the options `bias`, `init_std` and `weight_format`.
    pub fn new(
        context: &Context,
        num_gemms: usize,
        in_features: usize,
        out_features: usize,
        options: Options,
    ) -> Result<Self> {
        options
            .check(NAME, &[("num_gemms", num_gemms), ("in_features", in_features), ("out_features", out_features)])?;
        let most = GroupedGemm::MAX_GROUPS;
        require!(num_gemms <= most, BadLayer(NAME), "num_gemms is {num_gemms}, and must be at most {most}");
        require!(
            options.parallel_mode.is_none(),
            BadLayer(NAME),
            "it does not support `parallel_mode`; give each rank its own experts"
        );
        Projection::new(context, &[num_gemms, out_features, in_features], None, options).map(Self)
    }

    /// As [`Layer::forward`](crate::Layer::forward). The backward pass reads `sizes` too.
    pub fn forward(&self, context: &Context, x: &Tensor<bf16>, sizes: &Tensor<i32>) -> Result<(Tensor<bf16>, Saved)> {
        let (y, kept) = self.run(context, Mode::Train, x, sizes)?;
        Ok((y.clone(), Saved::new(Some(&self.0.weight), &y, kept)))
    }

    /// As [`Layer::backward`](crate::Layer::backward). An empty group's gradients are zero.
    pub fn backward(&self, context: &Context, saved: Saved, dy: &Tensor<bf16>) -> Result<Tensor<bf16>> {
        let kept = saved.open(NAME, Some(&self.0.weight), dy)?;
        let flat = rows::of(context, NAME, dy, self.0.outputs())?;
        rows::unflatten(&self.0.backward(context, kept, &flat)?, rows::outer(dy))
    }

    /// As [`Layer::infer`](crate::Layer::infer).
    pub fn infer(&self, context: &Context, x: &Tensor<bf16>, sizes: &Tensor<i32>) -> Result<Tensor<bf16>> {
        Ok(self.run(context, Mode::Infer, x, sizes)?.0)
    }

    fn run(
        &self,
        context: &Context,
        mode: Mode,
        x: &Tensor<bf16>,
        sizes: &Tensor<i32>,
    ) -> Result<(Tensor<bf16>, Kept)> {
        let (shape, found) = (self.0.weight.value().shape(), sizes.shape());
        require!(
            found == [shape[0]] && sizes.is_row_major(),
            BadInput(NAME),
            "the sizes have shape {found:?} and strides {:?}, but must be {} contiguous values, one for each group",
            sizes.strides(),
            shape[0]
        );
        let flat = rows::of(context, NAME, x, shape[2])?;
        let (y, kept) = self.0.forward(context, mode, self.0.input(&flat), Beside::Groups(sizes))?;
        Ok((rows::unflatten(&y, rows::outer(x))?, kept))
    }
}

impl Module for GroupedLinear {
    fn parts<'a>(&'a self, parts: &mut Parts<'a>) {
        self.0.parts(parts);
    }
}
