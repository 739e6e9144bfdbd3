//! The passes of a layer with one input and one output.

use std::any::Any;
use std::fmt;

use tilewright::{Tensor, bf16};

use crate::error::require;
use crate::projection::Mode;
use crate::rows::{self, Matrix};
use crate::{Context, Error, Module, Parameter, Result};

/// A layer from \[.., in\] to \[.., out\]. Tensors may have any strides, and are fastest when contiguous.
pub trait Layer: Module + Sealed {
    /// Returns y and the saved state, which may alias x and the weights: change neither before the backward pass.
    fn forward(&self, context: &Context, x: &Tensor<bf16>) -> Result<(Tensor<bf16>, Saved)>;

    /// Returns the gradient of x, and accumulates into the gradients of the parameters.
    fn backward(&self, context: &Context, saved: Saved, dy: &Tensor<bf16>) -> Result<Tensor<bf16>>;

    /// Returns y and saves nothing. It changes no recipe state, so it does not affect later training steps.
    fn infer(&self, context: &Context, x: &Tensor<bf16>) -> Result<Tensor<bf16>>;
}

/// Only this crate can make a [`Saved`], so only its layers implement [`Layer`].
pub trait Sealed {}

/// What one forward pass keeps for its backward pass. Dropping it frees that memory.
pub struct Saved {
    /// A parameter whose address identifies the layer. Holding it keeps that address from being reused.
    owner: Option<Tensor<bf16>>,
    output_shape: Vec<usize>,
    kept: Box<dyn Any + Send + Sync>,
}

impl Saved {
    pub(crate) fn new<T>(owner: Option<&Parameter>, y: &Tensor<T>, kept: impl Any + Send + Sync) -> Self {
        Self { owner: owner.map(|owner| owner.value().clone()), output_shape: y.shape().to_vec(), kept: Box::new(kept) }
    }

    pub(crate) fn foreign(layer: &'static str) -> Error {
        Error::BadInput { layer, reason: "the `Saved` state comes from another layer's forward pass".to_owned() }
    }

    /// Returns the saved activations, after checking that this layer saved them and that `dy` has the output's shape.
    pub(crate) fn open<K: Any>(self, layer: &'static str, owner: Option<&Parameter>, dy: &Tensor<bf16>) -> Result<K> {
        let place = |value: &Tensor<bf16>| (value.device().clone(), value.address());
        let is_own = self.owner.as_ref().map(place) == owner.map(|owner| place(owner.value()));
        let kept = self.kept.downcast().ok().filter(|_| is_own).ok_or_else(|| Self::foreign(layer))?;
        let (found, wanted) = (dy.shape(), self.output_shape);
        require!(found == wanted, BadInput(layer), "dy has shape {found:?}, but the forward pass gave {wanted:?}");
        Ok(*kept)
    }
}

impl fmt::Debug for Saved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Saved").field("output_shape", &self.output_shape).finish_non_exhaustive()
    }
}

/// The passes of a [`Layer`], on contiguous matrices whose shapes have been checked.
pub(crate) trait Passes {
    const NAME: &'static str;
    type Kept: Any + Send + Sync;

    /// A parameter whose last axis is as long as the input's.
    fn first(&self) -> &Parameter;

    /// The forward pass. `outer` are the input's leading axes, which were flattened into x's rows.
    fn run(&self, context: &Context, mode: Mode, x: &Matrix, outer: &[usize]) -> Result<(Matrix, Self::Kept)>;

    fn run_back(&self, context: &Context, kept: Self::Kept, dy: &Matrix) -> Result<Matrix>;

    fn run_checked(&self, context: &Context, mode: Mode, x: &Tensor<bf16>) -> Result<(Tensor<bf16>, Self::Kept)> {
        let (cols, outer) = (*self.first().value().shape().last().expect("it has an axis"), rows::outer(x));
        let (y, kept) = self.run(context, mode, &rows::of(context, Self::NAME, x, cols)?, outer)?;
        Ok((rows::unflatten(&y, outer)?, kept))
    }
}

/// Implements [`Layer`] for a type with [`Passes`].
macro_rules! layer {
    ($name:ident) => {
        const _: () = {
            use tilewright::{Tensor, bf16};
            use $crate::layer::Passes;
            use $crate::projection::Mode;
            use $crate::{Context, Result, Saved, rows};

            impl $crate::layer::Sealed for $name {}

            impl $crate::Layer for $name {
                fn forward(&self, context: &Context, x: &Tensor<bf16>) -> Result<(Tensor<bf16>, Saved)> {
                    let (y, kept) = self.run_checked(context, Mode::Train, x)?;
                    Ok((y.clone(), Saved::new(Some(self.first()), &y, kept)))
                }

                fn backward(&self, context: &Context, saved: Saved, dy: &Tensor<bf16>) -> Result<Tensor<bf16>> {
                    let (kept, outer) = (saved.open(Self::NAME, Some(self.first()), dy)?, rows::outer(dy));
                    let dy = rows::of(context, Self::NAME, dy, dy.shape()[outer.len()])?;
                    rows::unflatten(&self.run_back(context, kept, &dy)?, outer)
                }

                fn infer(&self, context: &Context, x: &Tensor<bf16>) -> Result<Tensor<bf16>> {
                    Ok(self.run_checked(context, Mode::Infer, x)?.0)
                }
            }
        };
    };
}
pub(crate) use layer;
