//! A linear layer's parameters, quantisers and shard, around its [GEMMs](crate::products).

use tilewright::Tensor;
use tilewright::collective::Communicator;
use tilewright::recipe::{Pass, Prelude, Quantizer, Recipe, Role, RowGroups, Scaled};

use crate::frozen::Frozen;
use crate::launch::sums::Partial;
use crate::launch::swiglu;
use crate::parallel::{RowChunk, Shard, summed};
use crate::products::{self, Extras, Factors};
use crate::revision::Revision;
use crate::rows::Matrix;
use crate::{Context, Options, ParallelMode, Parameter, Result};

/// Whether a backward pass will follow.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Train,
    Infer,
}

/// y = x Wᵀ + bias.
#[derive(Debug)]
pub(crate) struct Projection {
    /// \[out, in\], or \[groups, out, in\]. With frozen weights it is a placeholder of one row.
    pub weight: Parameter,
    pub frozen: Option<Frozen>,
    shard: Option<Shard>,
    pub bias: Option<Parameter>,
    /// Counts replacements of the quantisers. Frozen weights have none, and count their own replacements.
    revision: Revision,
}

/// The input x: in bf16 (`Wide`), or still to be quantised under a recipe (`Narrow`).
pub(crate) enum Input<'a> {
    Wide(Matrix),
    /// The cast applies the prelude to the matrix, and quantises the result.
    Narrow(Prelude<'a>, &'a Matrix, Box<[Quantizer; 3]>),
}

/// What fprop saves for dgrad and wgrad.
pub(crate) struct Kept {
    operands: Operands,
    sizes: Option<Tensor<i32>>,
}

enum Operands {
    Wide(Matrix),
    /// The transposes of x and W, if a backward pass will follow, and the quantiser of dy.
    Narrow(Box<([Option<Scaled>; 2], Quantizer)>),
}

impl Projection {
    /// `shape` is the whole weight's.
    pub fn new(context: &Context, shape: &[usize], shard: Option<Shard>, options: Options) -> Result<Self> {
        let mut weight = Parameter::normal(context, shape, options.init_std)?;
        let mut bias = options.bias.then(|| Parameter::zeros(context, &shape[..shape.len() - 1])).transpose()?;
        if let Some(Shard { mode, ranges, .. }) = &shard {
            weight = weight.cut(context, usize::from(*mode == ParallelMode::Row), ranges)?;
            if *mode == ParallelMode::Column {
                bias = bias.map(|bias| bias.cut(context, 0, ranges)).transpose()?;
            }
        }
        let frozen = Frozen::replace(context, &mut weight, options)?;
        Ok(Self { weight, frozen, shard, bias, revision: Revision::default() })
    }

    /// The rows of the weight that this rank has.
    pub fn outputs(&self) -> usize {
        let of = |shape: &[usize]| shape[shape.len() - 2];
        self.frozen.as_ref().map_or(of(self.weight.value().shape()), |frozen| of(frozen.get().shape()))
    }

    /// The communicator, if the layer is sharded in this `mode`.
    fn ranks(&self, mode: ParallelMode) -> Option<&Communicator> {
        self.shard.as_ref().filter(|shard| shard.mode == mode).map(|shard| &shard.ranks)
    }

    pub fn quantizers(&self) -> Option<[Quantizer; 3]> {
        self.weight.quantizers().clone()
    }

    pub fn set_recipe(&self, context: &Context, recipe: Option<Recipe>, index: u64) -> Result<()> {
        let groups = if let &[groups, _, _] = self.weight.value().shape() { Some(groups) } else { None };
        let recipe =
            recipe.filter(|_| self.frozen.is_none()).map(|recipe| products::adapted(recipe, groups.is_some(), index));
        let all = |recipe| -> Result<_> {
            let one = |role| -> Result<_> {
                // A tensor that every rank has whole has the same largest magnitude on each.
                let ranks = match role {
                    Role::Input => self.ranks(ParallelMode::Row),
                    Role::Gradient => self.ranks(ParallelMode::Column),
                    _ => self.shard.as_ref().map(|shard| &shard.ranks),
                };
                Ok(ranks
                    .into_iter()
                    .fold(Quantizer::grouped(context.device(), recipe, role, groups)?, Quantizer::among))
            };
            Ok([one(Role::Input)?, one(Role::Weight)?, one(Role::Gradient)?])
        };
        let old = std::mem::replace(&mut *self.weight.quantizers(), recipe.map(all).transpose()?);
        if old.is_some() || recipe.is_some() {
            self.revision.advance();
        }
        Ok(())
    }

    /// Ties the graph that is being captured, if any, to the present quantisers or quantised weights.
    fn pin(&self, context: &Context) -> Result<()> {
        self.frozen.as_ref().map_or(&self.revision, |frozen| &frozen.revision).pin(context)
    }

    pub fn input<'a>(&self, x: &'a Matrix) -> Input<'a> {
        self.quantizers().map_or_else(|| Input::Wide(x.clone()), |all| Input::Narrow(Prelude::None, x, Box::new(all)))
    }

    /// The input that `prelude` makes of x. With no recipe there is no cast to run it in, and `wide` computes it.
    pub fn input_after<'a>(
        &self,
        prelude: Prelude<'a>,
        x: &'a Matrix,
        wide: impl FnOnce() -> Result<Matrix>,
    ) -> Result<Input<'a>> {
        self.quantizers().map_or_else(|| wide().map(Input::Wide), |all| Ok(Input::Narrow(prelude, x, Box::new(all))))
    }

    /// The input that SwiGLU makes of the gates and the values. Any `weights` multiply its rows.
    pub fn input_after_swiglu<'a>(
        &self,
        context: &Context,
        halves @ [gates, values]: &'a [Matrix; 2],
        weights: Option<&'a Tensor<f32>>,
    ) -> Result<Input<'a>> {
        self.input_after(Prelude::SwiGlu { values, weights }, gates, || swiglu::forward(context, halves, weights))
    }

    /// Runs fprop. Returns y, plus any residual in `beside`, and the saved state.
    pub fn forward(&self, context: &Context, mode: Mode, x: Input<'_>, beside: Beside<'_>) -> Result<(Matrix, Kept)> {
        self.pin(context)?;
        let (residual, sizes) = match beside {
            Beside::Nothing => (None, None),
            Beside::Residual(residual) => (Some(residual), None),
            Beside::Groups(sizes) => (None, Some(sizes)),
        };
        let (weight, ranks) = (self.weight.value(), self.ranks(ParallelMode::Row));
        // Only rank 0 adds the bias and the residual, so that the all-reduce counts them once.
        let adds = ranks.is_none_or(|ranks| ranks.rank() == 0);
        let (bias, residual) =
            (self.bias.as_ref().map(|it| it.value().as_any()).filter(|_| adds), residual.filter(|_| adds));
        let (rows, factors, operands) = match (x, &self.frozen) {
            (Input::Wide(x), None) => (x.shape()[0], Factors::Wide(x.erase(), weight.erase()), Operands::Wide(x)),
            (Input::Wide(x), Some(frozen)) => {
                (x.shape()[0], Factors::Frozen(x.erase(), frozen.get()), Operands::Wide(x))
            }
            (Input::Narrow(prelude, x, quantizers), _) => {
                let trains = mode == Mode::Train;
                let [of_x, of_weight, of_dy] = quantizers.map(|it| if trains { it } else { it.read_only() });
                let rows = prelude.shape(x.as_any())[0];
                let groups = sizes.map(|sizes| RowGroups::new(&context.stream, sizes, rows)).transpose()?;
                let [of_x, of_dy] = [of_x, of_dy].map(|it| it.by_rows(groups.as_ref()));
                let both = [x.as_any(), weight.as_any()];
                let (factors, transposes) =
                    Factors::forward(context, [of_x, of_weight], prelude, both, [None, None], [trains; 2])?;
                (rows, factors, Operands::Narrow(Box::new((transposes, of_dy))))
            }
        };
        let y = summed(context, ranks, [rows, self.outputs()], |RowChunk { rows, to, spare_sms }| {
            let residual = residual.map(|residual| residual.as_any().narrow(0, rows.clone())).transpose()?;
            let extras = Extras { rows: Some(rows), bias, plus: residual.as_ref(), spare_sms };
            products::multiply(context, (Pass::Fprop, &factors), sizes, extras, to.as_any())
        })?;
        Ok((y, Kept { operands, sizes: sizes.cloned() }))
    }

    /// Accumulates the weight and bias gradients, then frees the saved x so that dx can reuse its memory. Under a
    /// recipe, returns dgrad's operands.
    pub fn learn(&self, context: &Context, Kept { operands, sizes }: Kept, dy: &Matrix) -> Result<Option<Factors>> {
        self.pin(context)?;
        if let Some(bias) = &self.bias {
            bias.add_sums(context, &Partial::of(context, dy, sizes.as_ref())?)?;
        }
        let (factors, narrow) = match operands {
            Operands::Wide(x) => (Factors::Wide(dy.erase(), x.erase()), None),
            Operands::Narrow(narrow) => {
                let (transposes, of_dy) = *narrow;
                let [wgrad, dgrad] = Factors::backward(context, of_dy, transposes, Prelude::None, dy.as_any())?;
                (wgrad.expect("it trained"), dgrad)
            }
        };
        if self.frozen.is_none() {
            self.weight.accumulate(context, |gradient, keeps| {
                let extras = Extras { plus: keeps.then_some(gradient.as_any()), ..Extras::default() };
                products::multiply(context, (Pass::Wgrad, &factors), sizes.as_ref(), extras, gradient.as_any())
            })?;
        }
        Ok(narrow)
    }

    /// Accumulates the weight and bias gradients, and returns dx.
    pub fn backward(&self, context: &Context, kept: Kept, dy: &Matrix) -> Result<Matrix> {
        let sizes = kept.sizes.clone();
        let narrow = self.learn(context, kept, dy)?;
        // Quantisation blocks run along the weight's rows, but dgrad reduces down its columns, so decode it first.
        let decoded = self.frozen.as_ref().map(|frozen| frozen.get().decode_on(&context.stream)).transpose()?;
        let weight = decoded.as_ref().unwrap_or(self.weight.value());
        let factors = narrow.unwrap_or_else(|| Factors::Wide(dy.erase(), weight.erase()));
        let shape = [dy.shape()[0], weight.shape()[weight.shape().len() - 1]];
        summed(context, self.ranks(ParallelMode::Column), shape, |RowChunk { rows, to, spare_sms }| {
            let extras = Extras { rows: Some(rows), spare_sms, ..Extras::default() };
            products::multiply(context, (Pass::Dgrad, &factors), sizes.as_ref(), extras, to.as_any())
        })
    }
}

/// The optional extra input of fprop.
#[derive(Clone, Copy)]
pub(crate) enum Beside<'a> {
    Nothing,
    /// A matrix to add to y.
    Residual(&'a Matrix),
    /// The number of rows in each group.
    Groups(&'a Tensor<i32>),
}

impl Kept {
    /// The saved state of a bf16 fprop that the caller ran itself, or whose input it has recomputed.
    pub fn wide(x: Matrix, sizes: Option<&Tensor<i32>>) -> Self {
        Self { operands: Operands::Wide(x), sizes: sizes.cloned() }
    }

    /// Whether fprop ran with no recipe.
    pub fn is_wide(&self) -> bool {
        matches!(self.operands, Operands::Wide(_))
    }
}
