//! A mixture of experts.

use tilewright::recipe::Prelude;
use tilewright::{GroupedGemm, Tensor};
use tilewright_kernels::layers::routing::{Router, choose, choose_gradient};

use crate::error::require;
use crate::launch::experts::{self, MAX_ROWS, Routes};
use crate::launch::swiglu;
use crate::layer::{Passes, layer};
use crate::projection::{self, Beside, Input, Mode, Projection};
use crate::rows::{Matrix, sides};
use crate::{Context, Module, Options, Parameter, Parts, Result};

/// The router's kernel makes two reductions for each choice, and a row of many experts may have 128 in all.
const MAX_TOP_K: usize = 60;

/// A router, and experts that are each an MLP with SwiGLU, as in Mixtral and Qwen3-MoE. There are no biases.
///
/// The parameters are `router_weight` \[experts, hidden\], `fc1_weight` \[experts, 2 ffn, hidden\], whose gates come first,
/// and `fc2_weight` \[experts, hidden, ffn\]. No token is dropped, and the host never reads the routing. The router always
/// runs in bf16, and has no load-balancing loss.
#[doc(alias = "MoE")]
#[derive(Debug)]
pub struct MixtureOfExperts {
    router_weight: Parameter,
    router: Router,
    fc1: Projection,
    fc2: Projection,
}

pub(crate) struct Kept {
    x: Matrix,
    logits: Matrix,
    choices: Tensor<i32>,
    routes: Routes,
    /// The pre-activation: fc1's output.
    before: Matrix,
    /// Under a recipe, what fc1 and fc2 have saved. In bf16 their inputs are recomputed.
    quantized: Option<[projection::Kept; 2]>,
}

impl MixtureOfExperts {
    /// Each token takes `top_k` of the experts. Reads the options `norm_topk_prob` and `init_std`.
    pub fn new(
        context: &Context,
        hidden_size: usize,
        ffn_hidden_size: usize,
        num_experts: usize,
        top_k: usize,
        options: Options,
    ) -> Result<Self> {
        options.check(Self::NAME, &[("hidden_size", hidden_size), ("ffn_hidden_size", ffn_hidden_size)])?;
        let limits =
            [("num_experts", num_experts, GroupedGemm::MAX_GROUPS), ("top_k", top_k, num_experts.min(MAX_TOP_K))];
        for (name, size, most) in limits {
            require!(
                (1..=most).contains(&size),
                BadLayer(Self::NAME),
                "{name} is {size}, and must be from 1 to {most}"
            );
        }
        require!(
            !options.set_parallel_mode,
            BadLayer(Self::NAME),
            "it does not support `set_parallel_mode`; give each rank a whole layer"
        );
        require!(options.weight_format.is_none(), BadLayer(Self::NAME), "it does not support `weight_format`");
        let experts = |shape: [usize; 3]| Projection::new(context, &shape, None, options.bias(false));
        Ok(Self {
            router_weight: Parameter::normal(context, &[num_experts, hidden_size], options.init_std)?,
            router: Router { top_k: top_k as u32, normalizes: options.norm_topk_prob },
            fc1: experts([num_experts, 2 * ffn_hidden_size, hidden_size])?,
            fc2: experts([num_experts, hidden_size, ffn_hidden_size])?,
        })
    }

    /// Accumulates the experts' gradients. Returns those of the gathered rows of x, and of the routing weights.
    fn run_experts_back(&self, context: &Context, kept: &mut Kept, dy: &Matrix) -> Result<(Matrix, Tensor<f32>)> {
        // The pre-activation is overwritten in place by its gradient.
        let Kept { x, routes, before, quantized, .. } = kept;
        let (dy, halves) = (experts::permute(context, dy, &routes.rows)?, swiglu::halves(before)?);
        let in_place = swiglu::Backward { x: &halves, dx: &halves, y: None };
        if let Some([fc1, fc2]) = quantized.take() {
            let of_weights = in_place.run_routed(context, &self.fc2.backward(context, fc2, &dy)?, routes)?;
            drop(dy);
            return Ok((self.fc1.backward(context, fc1, before)?, of_weights));
        }
        let dgrad = GroupedGemm::dgrad(&dy, self.fc2.weight.value(), &routes.sizes);
        let (after, of_after) =
            (context.empty(halves[0].shape())?, dgrad.portable(context.is_portable).on(&context.stream).run()?);
        let of_weights = swiglu::Backward { y: Some(&after), ..in_place }.run_routed(context, &of_after, routes)?;
        drop(of_after);
        self.fc2.learn(context, projection::Kept::wide(after, Some(&routes.sizes)), &dy)?;
        drop(dy);
        let fc1 = projection::Kept::wide(experts::permute(context, x, &routes.rows)?, Some(&routes.sizes));
        Ok((self.fc1.backward(context, fc1, before)?, of_weights))
    }
}

impl Module for MixtureOfExperts {
    fn parts<'a>(&'a self, parts: &mut Parts<'a>) {
        parts.parameter("router_weight", &self.router_weight);
        parts.add_behind("fc1_", &self.fc1);
        parts.add_behind("fc2_", &self.fc2);
    }
}

impl Passes for MixtureOfExperts {
    const NAME: &'static str = "MixtureOfExperts";
    type Kept = Kept;

    fn first(&self) -> &Parameter {
        &self.router_weight
    }

    fn run(&self, context: &Context, mode: Mode, x: &Matrix, _: &[usize]) -> Result<(Matrix, Kept)> {
        let shape @ [tokens, top_k] = [sides(x)[0], self.router.top_k as usize];
        require!(
            tokens <= MAX_ROWS / top_k,
            BadInput(Self::NAME),
            "{tokens} tokens each take {top_k} experts, and the limit on their product is {MAX_ROWS}"
        );
        let logits: Matrix = context.gemm(x, &self.router_weight.value().t()).run()?;
        let (choices, weights) = (context.empty(shape)?, context.empty(shape)?);
        context.kernel::<choose>()?.run((&logits, &self.router, &choices, &weights))?;
        let routes = Routes::sort(context, &choices, &weights, sides(&logits)[1])?;

        let project = |fc: &Projection, input: Input<'_>| -> Result<_> {
            let (y, kept) = fc.forward(context, mode, input, Beside::Groups(&routes.sizes))?;
            Ok((y, Some(kept).filter(|kept| !kept.is_wide())))
        };
        let permuted = || experts::permute(context, x, &routes.rows);
        let (before, fc1) = project(&self.fc1, self.fc1.input_after(Prelude::Gather(&routes.tokens), x, permuted)?)?;
        let halves = swiglu::halves(&before)?;
        let (outputs, fc2) = project(&self.fc2, self.fc2.input_after_swiglu(context, &halves, Some(&routes.weights))?)?;
        let y = experts::combine(context, &outputs, &routes.rows, None)?;
        Ok((y, Kept { x: x.clone(), logits, choices, routes, before, quantized: fc1.zip(fc2).map(Into::into) }))
    }

    fn run_back(&self, context: &Context, mut kept: Kept, dy: &Matrix) -> Result<Matrix> {
        let (of_rows, of_weights) = self.run_experts_back(context, &mut kept, dy)?;
        let Kept { x, logits: of_logits, choices, routes, .. } = kept;
        context.kernel::<choose_gradient>()?.run((&of_logits, &self.router, &choices, &of_weights))?;
        self.router_weight.accumulate(context, |gradient, keeps| {
            let transposed = of_logits.t();
            let gemm = context.gemm(&transposed, &x);
            Ok(if keeps { gemm.plus(1.0, gradient) } else { gemm }.run_into(gradient)?)
        })?;
        let through_router = context.gemm(&of_logits, self.router_weight.value()).run()?;
        experts::combine(context, &of_rows, &routes.rows, Some(&through_router))
    }
}

layer!(MixtureOfExperts);
