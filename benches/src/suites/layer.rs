//! Times a layer's forward and backward pass beside PyTorch's.
//!
//! Both sides run eagerly, allocate as they go, and clear their gradients before each step. They take turns on one card.

use std::time::Duration;

use serde_json::json;
use tilewright::recipe::Recipe;
use tilewright::{DType, Tensor, bf16};
use tilewright_nn::{Attention, Context, Layer, Module, Options, Result, TransformerLayer};

use crate::harness::{relative_error, timing};
use crate::peers::torch::Torch;

const MIN_ROUNDS: usize = 5;
/// The target duration of one side's turn, long enough to hide the launch latency of its first step.
const TURN_SECONDS: f64 = 0.04;
/// The rows of each result that are checked.
const CHECKED_ROWS: usize = 64;

/// What is timed.
#[derive(Clone, Copy, Debug)]
pub enum Subject {
    /// A causal [`TransformerLayer`], in bf16 or under a recipe.
    Layer(Option<Recipe>),
    /// [`Attention`] alone.
    Attention {
        /// Whether a token sees no later one.
        is_causal: bool,
    },
}

/// One case of the layer suite.
#[derive(Clone, Copy, Debug)]
pub struct LayerCase {
    /// What is timed.
    pub subject: Subject,
    /// The sequences, their tokens, and the hidden size. The MLP is four times as wide.
    pub shape: [usize; 3],
    /// The number of heads.
    pub heads: usize,
}

/// The time and memory of one side's forward and backward pass.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// The median microseconds of a step.
    pub us: f64,
    /// The most memory in tensors at once, with the weights, x, dy and all results.
    pub peak_bytes: u64,
}

/// How both sides did.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct LayerResults {
    /// The relative RMS distance of each of our results from that of the portable kernels in bf16, summed.
    pub distance: f64,
    /// Our step, if `distance` is within the recipe's tolerance.
    pub ours: Option<Step>,
    /// PyTorch's step, in bf16 and with its fastest attention.
    pub torch: Option<Step>,
}

impl LayerCase {
    /// 8 sequences of 2048 tokens, with a hidden size of 4096.
    pub fn suite() -> Vec<Self> {
        let case = |subject, heads| Self { subject, shape: [8, 2048, 4096], heads };
        let recipes = [None].into_iter().chain(Recipe::ALL.into_iter().filter(|it| !it.is_emulated()).map(Some));
        let attention = [(true, 32), (false, 32), (true, 64)]
            .map(|(is_causal, heads)| case(Subject::Attention { is_causal }, heads));
        recipes.map(|recipe| case(Subject::Layer(recipe), 32)).chain(attention).collect()
    }

    /// Such as `attention-causal-128`.
    pub fn name(&self) -> String {
        match self.subject {
            Subject::Layer(_) => "layer".to_owned(),
            Subject::Attention { is_causal } => {
                format!("attention-{}-{}", if is_causal { "causal" } else { "full" }, self.shape[2] / self.heads)
            }
        }
    }

    /// The recipe's name, or `bf16`.
    pub fn precision(&self) -> &'static str {
        self.recipe().map_or("bf16", Recipe::name)
    }

    fn recipe(&self) -> Option<Recipe> {
        if let Subject::Layer(recipe) = self.subject { recipe } else { None }
    }

    fn is_causal(&self) -> bool {
        !matches!(self.subject, Subject::Attention { is_causal: false })
    }

    /// The usual FLOP count: attention has two GEMMs forward and five backward, and a causal mask halves them.
    pub fn flops(&self) -> f64 {
        let [batch, tokens, hidden] = self.shape.map(|size| size as f64);
        let attention = 14.0 * batch * tokens * tokens * hidden / if self.is_causal() { 2.0 } else { 1.0 };
        attention
            + if matches!(self.subject, Subject::Layer(_)) { 72.0 * batch * tokens * hidden * hidden } else { 0.0 }
    }

    /// Checks the case, and then times it for about `budget`.
    pub fn time(&self, context: &Context, mut torch: Option<&mut Torch>, budget: Duration) -> Result<LayerResults> {
        let device = context.device();
        let others_bytes = device.held_bytes();
        let work = Workload::new(context, self)?;
        let expected = work.sample(&context.clone().portable(true))?;
        work.layer.iter().try_for_each(|layer| layer.set_recipe(context, self.recipe()))?;
        // Delayed scales settle after a step.
        work.step(context)?;
        let found = work.sample(context)?;
        let distance: f64 = found.iter().zip(&expected).map(|(found, expected)| relative_error(found, expected)).sum();
        // bf16 rounds by 2^-9 a dozen times. In e5m2 a GEMM is off by about 0.06, and a layer has eight.
        let is_right = distance <= if self.recipe().is_some() { 0.3 } else { 0.03 };

        work.layer.iter().for_each(Module::clear_gradients);
        device.take_peak_bytes();
        let once = work.turn(context, 1)?;
        let (peak_bytes, steps) = (device.take_peak_bytes() - others_bytes, (TURN_SECONDS / once).ceil() as usize);
        let request = json!({
            "do": "prepare-layer", "whole": work.layer.is_some(), "causal": self.is_causal(), "shape": self.shape,
            "heads": self.heads, "steps": steps,
        });
        let torch_bytes = torch.as_mut().map(|torch| torch.prepare(request, "peak_bytes")).transpose()?;
        let rounds = ((budget.as_secs_f64() / (2.0 * once * (steps + 1) as f64)) as usize).max(MIN_ROUNDS);
        let us = timing::take_turns(1 + usize::from(torch.is_some()), rounds, |side| match &mut torch {
            Some(torch) if side == 1 => Ok(torch.turn(0, true)?),
            _ => work.turn(context, steps),
        })?;
        Ok(LayerResults {
            distance,
            ours: is_right.then_some(Step { us: us[0], peak_bytes }),
            torch: torch_bytes.map(|bytes| Step { us: us[1], peak_bytes: bytes as u64 }),
        })
    }
}

struct Workload {
    layer: Option<TransformerLayer>,
    attention: Attention,
    /// dy, followed by x for a layer, or by the queries, keys and values for attention.
    inputs: Vec<Tensor<bf16>>,
}

impl Workload {
    fn new(context: &Context, case: &LayerCase) -> Result<Self> {
        let (hidden, options) = (case.shape[2], Options::new().causal(case.is_causal()).init_std(0.01));
        let is_whole = matches!(case.subject, Subject::Layer(_));
        let random = |seed: u64| Ok(context.device().random(DType::BF16, case.shape, 1000 + seed)?.typed()?);
        Ok(Self {
            layer: is_whole
                .then(|| TransformerLayer::new(context, hidden, 4 * hidden, case.heads, options))
                .transpose()?,
            attention: Attention::new(case.heads, hidden / case.heads, options)?,
            inputs: (0..if is_whole { 2 } else { 4 }).map(random).collect::<Result<_>>()?,
        })
    }

    /// Runs a forward and a backward pass, and returns y and the gradients of the inputs.
    fn step(&self, context: &Context) -> Result<Vec<Tensor<bf16>>> {
        let inputs = &self.inputs;
        let Some(layer) = &self.layer else {
            let (y, saved) = self.attention.forward(context, &inputs[1], &inputs[2], &inputs[3])?;
            return Ok([y].into_iter().chain(self.attention.backward(context, saved, &inputs[0])?).collect());
        };
        layer.clear_gradients();
        let (y, saved) = layer.forward(context, &inputs[1])?;
        let dx = layer.backward(context, saved, &inputs[0])?;
        layer.update_scales(context).map(|()| vec![y, dx])
    }

    /// Rows from all over the last sequence of each result.
    fn sample(&self, context: &Context) -> Result<Vec<Vec<f64>>> {
        let rows = |tensor: &Tensor<bf16>| {
            let (tokens, cols) = (tensor.shape()[1], tensor.shape()[2]);
            let count = CHECKED_ROWS.min(tokens);
            Ok(tensor
                .as_strided([count, cols], [(tokens - 1) / (count - 1).max(1) * cols, 1], tensor.len() - tokens * cols)?
                .to_f64()?)
        };
        self.step(context)?.iter().map(rows).collect()
    }

    /// The mean seconds per step over `steps` steps, after one untimed step.
    fn turn(&self, context: &Context, steps: usize) -> Result<f64> {
        self.step(context)?;
        let start = context.stream().event()?;
        (0..steps).try_for_each(|_| self.step(context).map(drop))?;
        Ok(context.stream().event()?.since(&start)?.as_secs_f64() / steps as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_cases_are_checked_and_timed() {
        let context = Context::new(&tilewright::Device::simulator()).unwrap();
        for subject in [Subject::Layer(Some(Recipe::ALL[0])), Subject::Attention { is_causal: true }] {
            let results =
                LayerCase { subject, shape: [1, 3, 64], heads: 1 }.time(&context, None, Duration::ZERO).unwrap();
            let step = results.ours.expect("its check passes");
            assert!(step.us > 0.0 && step.peak_bytes >= 8 * 2 * 3 * 64 && results.torch.is_none(), "{results:?}");
            assert!(matches!(subject, Subject::Attention { .. }) || results.distance > 0.0, "fp8 is not bf16");
        }
    }
}
