//! The three products of a linear layer, dense or grouped, in bf16 or under a recipe.

use std::sync::{Mutex, PoisonError};

use tilewright::recipe::{Copies, Pass, Prelude, Quantized, Quantizer, Recipe, Role, Scaled, ScaledGemm};
use tilewright::{GroupedGemm, Tensor};

use crate::launch::sums::{self, Terms};
use crate::layer::Mode;
use crate::rows::Matrix;
use crate::{Context, Module, Options, Parameter, Parts, Result};

/// y = x Wᵀ + bias.
#[derive(Debug)]
pub(crate) struct Projection {
    /// \[out, in\], or \[groups, out, in\].
    pub weight: Parameter,
    pub bias: Option<Parameter>,
    /// Of the input, the weight and the gradient.
    quantizers: Mutex<Option<[Quantizer; 3]>>,
}

/// x, as the products will read it.
pub(crate) enum Input<'a> {
    Wide(Matrix),
    /// What the prelude makes of the matrix is quantised.
    Narrow(Prelude<'a>, &'a Matrix, Box<[Quantizer; 3]>),
}

/// What the forward product leaves for the other two.
pub(crate) struct Kept {
    operands: Operands,
    sizes: Option<Tensor<i32>>,
}

enum Operands {
    Wide(Matrix),
    /// The transposes of x and W, if a backward pass will follow, and the quantiser of dy.
    Narrow(Box<([Option<Scaled>; 2], Quantizer)>),
}

/// The product that gives the gradient of x, which has yet to run.
pub(crate) struct Dgrad<'a> {
    projection: &'a Projection,
    dy: &'a Matrix,
    /// dy and Wᵀ.
    narrow: Option<(Recipe, [Scaled; 2])>,
    sizes: Option<Tensor<i32>>,
}

impl Projection {
    pub fn new(context: &Context, shape: &[usize], options: Options) -> Result<Self> {
        Ok(Self {
            weight: Parameter::normal(context, shape, options.init_std)?,
            bias: options.bias.then(|| Parameter::zeros(context, &shape[..shape.len() - 1])).transpose()?,
            quantizers: Mutex::default(),
        })
    }

    pub fn quantizers(&self) -> Option<[Quantizer; 3]> {
        self.quantizers.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn set_recipe(&self, context: &Context, recipe: Option<Recipe>, place: u64) -> Result<()> {
        let recipe = match recipe {
            Some(Recipe::Nvfp4(settings)) => {
                // The transform mixes every 16 tokens, and a group may end among them.
                let transforms = settings.hadamard && self.weight.value().shape().len() == 2;
                Some(settings.seed(settings.seed.wrapping_add(place)).hadamard(transforms).into())
            }
            other => other,
        };
        let all = |recipe| -> Result<_> {
            let one = |role| Quantizer::new(context.device(), recipe, role);
            Ok([one(Role::Input)?, one(Role::Weight)?, one(Role::Gradient)?])
        };
        *self.quantizers.lock().unwrap_or_else(PoisonError::into_inner) = recipe.map(all).transpose()?;
        Ok(())
    }

    /// x itself as an input.
    pub fn input<'a>(&self, x: &'a Matrix) -> Input<'a> {
        self.quantizers().map_or_else(|| Input::Wide(x.clone()), |all| Input::Narrow(Prelude::None, x, Box::new(all)))
    }

    /// y, plus `residual`.
    pub fn forward(&self, context: &Context, mode: Mode, x: Input<'_>, beside: Beside<'_>) -> Result<(Matrix, Kept)> {
        let (weight, bias) = (self.weight.value(), self.bias.as_ref().map(Parameter::value));
        let (residual, sizes) = match beside {
            Beside::Nothing => (None, None),
            Beside::Residual(residual) => (Some(residual), None),
            Beside::Groups(sizes) => (None, Some(sizes)),
        };
        let (y, operands) = match (x, sizes) {
            (Input::Wide(x), Some(sizes)) => {
                let product = placed(context, GroupedGemm::forward(&x, weight, sizes));
                (bias.map_or(product, |bias| product.bias(bias)).run()?, Operands::Wide(x))
            }
            (Input::Wide(x), None) => {
                let weight = weight.t();
                let product = context.gemm(&x, &weight);
                let product = bias.map_or(product, |bias| product.bias(bias));
                (residual.map_or(product, |residual| product.plus(1.0, residual)).run()?, Operands::Wide(x))
            }
            (Input::Narrow(prelude, x, quantizers), _) => {
                let [of_x, of_weight, of_dy] = *quantizers;
                let copies = if mode == Mode::Train { Copies::Both } else { Copies::Rowwise };
                let both = [
                    quantize(context, of_x, prelude, x, copies)?,
                    quantize(context, of_weight, Prelude::None, weight, copies)?,
                ];
                let operands = both.each_ref().map(|it| it.rowwise().expect("it was asked for"));
                let product = scaled(context, of_dy.recipe(), Pass::Fprop, operands, sizes);
                let product = bias.map_or(product, |bias| product.bias(bias));
                let y = residual.map_or(product, |residual| product.plus(1.0, residual)).run()?;
                (y, Operands::Narrow(Box::new((both.map(|it| it.columnwise().cloned()), of_dy))))
            }
        };
        Ok((y, Kept { operands, sizes: sizes.cloned() }))
    }

    /// Adds to the gradients of the parameters. x is then freed, so that its gradient can have its memory.
    pub fn learn<'a>(&'a self, context: &Context, Kept { operands, sizes }: Kept, dy: &'a Matrix) -> Result<Dgrad<'a>> {
        if let Some(bias) = &self.bias {
            let terms = sizes.as_ref().map_or(Terms::All, Terms::Groups);
            bias.accumulate(context, |gradient, keeps| sums::sum(context, dy, terms, gradient, keeps))?;
        }
        let narrow = match operands {
            Operands::Wide(x) => {
                self.weight.accumulate(context, |gradient, keeps| {
                    Ok(match &sizes {
                        Some(sizes) => {
                            placed(context, GroupedGemm::wgrad(dy, &x, sizes)).add_to_output(keeps).run_into(gradient)
                        }
                        None => context.gemm(&dy.t(), &x).plus(keeps.into(), gradient).run_into(gradient),
                    }?)
                })?;
                None
            }
            Operands::Narrow(narrow) => {
                let (transposes, of_dy) = *narrow;
                let ([x, weight], recipe) =
                    (transposes.map(|it| it.expect("the forward pass trained")), of_dy.recipe());
                let dy = quantize(context, of_dy, Prelude::None, dy, Copies::Both)?;
                let [rowwise, columnwise] = [dy.rowwise(), dy.columnwise()].map(|it| it.expect("it was asked for"));
                self.weight.accumulate(context, |gradient, keeps| {
                    let product = scaled(context, recipe, Pass::Wgrad, [columnwise, &x], sizes.as_ref());
                    let product = if sizes.is_some() {
                        product.add_to_output(keeps)
                    } else {
                        product.plus(keeps.into(), gradient)
                    };
                    Ok(product.run_into(gradient)?)
                })?;
                Some((recipe, [rowwise.clone(), weight]))
            }
        };
        Ok(Dgrad { projection: self, dy, narrow, sizes })
    }

    /// The same, and then the gradient of x.
    pub fn backward(&self, context: &Context, kept: Kept, dy: &Matrix) -> Result<Matrix> {
        self.learn(context, kept, dy)?.run(context)
    }
}

/// What else the forward product is given.
#[derive(Clone, Copy)]
pub(crate) enum Beside<'a> {
    Nothing,
    /// A matrix to add to y.
    Residual(&'a Matrix),
    /// The rows of each group.
    Groups(&'a Tensor<i32>),
}

impl Kept {
    /// For a dense forward product in bf16 that ran elsewhere.
    pub fn wide(x: Matrix) -> Self {
        Self { operands: Operands::Wide(x), sizes: None }
    }
}

impl Dgrad<'_> {
    pub fn is_wide(&self) -> bool {
        self.narrow.is_none()
    }

    pub fn run(self, context: &Context) -> Result<Matrix> {
        let weight = self.projection.weight.value();
        Ok(match (&self.narrow, self.sizes.as_ref()) {
            (Some((recipe, operands)), sizes) => {
                scaled(context, *recipe, Pass::Dgrad, operands.each_ref(), sizes).run()
            }
            (None, Some(sizes)) => placed(context, GroupedGemm::dgrad(self.dy, weight, sizes)).run(),
            (None, None) => context.gemm(self.dy, weight).run(),
        }?)
    }
}

impl Module for Projection {
    fn parts<'a>(&'a self, parts: &mut Parts<'a>) {
        parts.weight_and_bias(&self.weight, self.bias.as_ref());
        parts.projection(self);
    }
}

fn quantize(
    context: &Context,
    quantizer: Quantizer,
    prelude: Prelude<'_>,
    x: &Matrix,
    copies: Copies,
) -> Result<Quantized> {
    let quantizer = quantizer.on(&context.stream).portable(context.is_portable);
    let quantized = quantizer.allocate(x.shape(), copies)?;
    quantizer.quantize_after(prelude, x.as_any(), &quantized)?;
    Ok(quantized)
}

fn placed<'a>(context: &'a Context, product: GroupedGemm<'a>) -> GroupedGemm<'a> {
    product.portable(context.is_portable).on(&context.stream)
}

fn scaled<'a>(
    context: &'a Context,
    recipe: Recipe,
    pass: Pass,
    [a, b]: [&'a Scaled; 2],
    sizes: Option<&'a Tensor<i32>>,
) -> ScaledGemm<'a> {
    let product =
        ScaledGemm::new(a, b).accumulation(recipe.accumulation(pass)).portable(context.is_portable).on(&context.stream);
    match (sizes, pass) {
        (None, _) => product,
        (Some(sizes), Pass::Wgrad) => product.grouped_sums(sizes),
        (Some(sizes), _) => product.grouped_rows(sizes),
    }
}
