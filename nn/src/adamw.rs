//! The optimiser.

use std::collections::{BTreeMap, HashSet};

use tilewright::Tensor;
use tilewright_kernels::layers::adamw::{Step, adamw};

use crate::error::require;
use crate::{Context, Module, Result};

const NAME: &str = "AdamW";

/// Adam with decoupled weight decay, for one module. It keeps `f32` master weights, so steps too small for bf16 add up.
///
/// The rule and the defaults are PyTorch's. The fields may change between steps.
#[derive(Debug)]
pub struct AdamW {
    /// The step size.
    pub learning_rate: f32,
    /// The decay rates of the first and second moments. 0.9 and 0.999 by default.
    pub betas: [f32; 2],
    /// The term added to the square root of the second moment. 1e-8 by default.
    pub eps: f32,
    /// Each step scales every parameter by `1 - learning_rate * weight_decay`. 0.01 by default.
    pub weight_decay: f32,
    /// Keyed by parameter name.
    pub(crate) states: BTreeMap<String, State>,
}

/// The optimiser state of a parameter that has had a gradient.
#[derive(Debug)]
pub(crate) struct State {
    pub steps: u64,
    /// The master weights, and the two moments.
    pub tensors: [Tensor<f32>; 3],
}

impl AdamW {
    /// Creates an optimiser with no state yet.
    pub fn new(learning_rate: f32) -> Self {
        Self { learning_rate, betas: [0.9, 0.999], eps: 1e-8, weight_decay: 0.01, states: BTreeMap::new() }
    }

    /// Updates the parameters that have gradients, clears those, and [updates the scales](Module::update_scales).
    ///
    /// It does not wait for the device. To train with a graph, capture the forward and backward passes, and call this after each
    /// launch. The step itself cannot be captured, as replays would not see the fields change.
    pub fn step(&mut self, context: &Context, module: &(impl Module + ?Sized)) -> Result<()> {
        self.check()?;
        require!(
            !context.stream.is_in_any_capture()?,
            BadInput(NAME),
            "a graph would repeat this step's learning rate and bias correction; capture only the forward and backward \
             passes, and call `step` after each launch"
        );
        let parameters = module.parameters();
        require!(
            parameters.iter().any(|(_, parameter)| parameter.gradient().is_some()),
            BadInput(NAME),
            "no parameter has a gradient; run a backward pass, or launch a graph of one, before each step"
        );
        // Validate every parameter before changing any weight.
        let mut names = HashSet::new();
        for (name, parameter) in &parameters {
            let (is_new_name, shape) = (names.insert(name), parameter.value().shape());
            if parameter.gradient().is_none() {
                continue;
            }
            require!(is_new_name, BadInput(NAME), "two parameters are named `{name}`");
            let state = self.states.get(name).map(|state| state.tensors[0].device());
            require!(
                state.into_iter().chain([parameter.value().device()]).all(|device| device == context.device()),
                BadInput(NAME),
                "`{name}` or its state is on another device than the context"
            );
            if state.is_none() {
                let zeros = || context.stream.zeros(shape);
                self.states.insert(name.clone(), State { steps: 0, tensors: [zeros()?, zeros()?, zeros()?] });
            }
            let known = self.states[name].tensors[0].shape();
            require!(
                known == shape,
                BadInput(NAME),
                "`{name}` has shape {shape:?}, and had {known:?}; each module needs its own optimiser"
            );
        }
        for (name, parameter) in parameters {
            let Some(gradient) = parameter.gradient() else { continue };
            let step = self.hyperparameters(self.states[&name].steps + 1);
            let state = self.states.get_mut(&name).expect("it was just made");
            let [masters, first, second] = &state.tensors;
            context.kernel::<adamw>()?.run((parameter.value(), &gradient, masters, first, second, &step))?;
            state.steps += 1;
            parameter.take_gradient();
        }
        module.update_scales(context)
    }

    fn check(&self) -> Result<()> {
        for (name, value) in [("learning_rate", self.learning_rate), ("weight_decay", self.weight_decay)] {
            require!(
                value >= 0.0 && value.is_finite(),
                BadInput(NAME),
                "{name} is {value}, and must be finite and at least 0"
            );
        }
        let Self { betas, eps, .. } = *self;
        require!(eps > 0.0 && eps.is_finite(), BadInput(NAME), "eps is {eps}, and must be finite and above 0");
        require!(
            betas.iter().all(|beta| (0.0..1.0).contains(beta)),
            BadInput(NAME),
            "betas are {betas:?}, and must be from 0 to below 1"
        );
        Ok(())
    }

    fn hyperparameters(&self, step: u64) -> Step {
        let rate = f64::from(self.learning_rate);
        let [first, second] = self.betas.map(|beta| 1.0 - power(beta.into(), step));
        Step {
            betas: self.betas,
            kept: (1.0 - rate * f64::from(self.weight_decay)) as f32,
            rate: (rate / first) as f32,
            correction: second.sqrt().recip() as f32,
            epsilon: self.eps,
        }
    }
}

/// Exponentiation by squaring. `powf` and `powi` may differ between machines, and a resumed run must not.
fn power(base: f64, exponent: u64) -> f64 {
    (0..u64::BITS).rev().fold(1.0, |power, bit| power * power * if exponent >> bit & 1 == 1 { base } else { 1.0 })
}
