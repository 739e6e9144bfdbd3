//! Flash attention, and rotary positions.

use tilewright::simulator_cost::SimulatorCost;
use tilewright::{Arch, Compiled, Grid, Tensor, bf16};
use tilewright_dsl::Divisor;
use tilewright_dsl::chain::rows_on;
use tilewright_kernels::attention::{forward, job, keys, queries};
use tilewright_kernels::layers::{deltas, rotary};

use super::Matrix;
use crate::error::require;
use crate::{Context, Result, RotaryPairs};

/// The most elements in q or k, which keeps the count of tiles within 32 bits.
const MAX_ELEMENTS: usize = 1 << 34;

/// What the kernels need to know of an attention layer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Heads {
    pub heads: usize,
    /// The key-value heads.
    pub groups: usize,
    pub head_size: usize,
    /// The factor on the scores, before the softmax.
    pub scale: f32,
    pub is_causal: bool,
}

/// Launches the instance of a kernel for the layer's head size.
macro_rules! launch {
    ($context:ident, $layer:ident, $job:ident, $module:ident::$kernel:ident, $arguments:expr) => {
        match $layer.head_size {
            64 => launch!($context, $job, $module::$kernel<64>, $arguments),
            _ => launch!($context, $job, $module::$kernel<128>, $arguments),
        }
    };
    ($context:ident, $job:ident, $kernel:ty, $arguments:expr) => {{
        let kernel = $context.kernel::<$kernel>()?;
        kernel.launch_unchecked(grid($context, kernel.compiled(), &$job), $arguments)
    }};
}

/// On Hopper the kernels are persistent: one block fills an SM, and loads its next tile while it finishes the last.
fn grid(context: &Context, kernel: &Compiled, job: &job::Job) -> Grid {
    let most = if context.arch() == Arch::Sm90a { context.device().description().sm_count } else { u32::MAX };
    Grid::new([job.units.min(most)], [kernel.threads.unwrap_or(1)])
}

/// The kernel arguments for writing `output`, whose rows may be padded but whose batch stride is `rows * pitch`.
fn job(context: &Context, layer: &Heads, [q, k, v]: [&Tensor<bf16>; 3], output: &Tensor<bf16>) -> job::Job {
    let ([batch, len, cols], [queries, keys]) = (sides(output), [q, k].map(|it| it.shape()[1]));
    let (pitch, heads) = (output.strides()[1], cols / layer.head_size);
    assert_eq!(sides(q), [batch, queries, layer.heads * layer.head_size]);
    assert!(sides(k) == [batch, keys, layer.groups * layer.head_size] && sides(v) == sides(k));
    assert!(
        [sides(q), sides(k)].contains(&sides(output)) && output.strides() == [len * pitch, pitch, 1] && pitch >= cols
    );
    let tiles = len.div_ceil(rows_on(context.arch()) as usize);
    let is_paired = layer.is_causal && batch * heads * tiles >= 2 * context.device().description().sm_count as usize;
    let head_units = if is_paired { tiles.div_ceil(2) } else { tiles };
    job::Job {
        queries: queries as u32,
        keys: keys as u32,
        lead: if layer.is_causal { keys - queries } else { keys } as u32,
        scale: layer.scale.to_bits(),
        pitch: pitch as u32,
        share: Divisor::new((layer.heads / layer.groups) as u32),
        heads: Divisor::new(heads as u32),
        tiles: tiles as u32,
        head_units: Divisor::new(head_units as u32),
        units: (batch * heads * head_units) as u32,
    }
}

/// Returns an error if `products` GEMMs for each head would take too long on the simulator.
fn admit(context: &Context, [q, k, _]: [&Tensor<bf16>; 3], products: usize) -> Result<()> {
    Ok(context.device().admit_work(SimulatorCost::attention(sides(q), k.shape()[1], products))?)
}

fn sides(tensor: &Tensor<bf16>) -> [usize; 3] {
    tensor.shape().try_into().expect("it has three axes")
}

/// Returns y, and each query's log-sum-exp.
pub fn attend(context: &Context, layer: &Heads, inputs: [&Tensor<bf16>; 3]) -> Result<(Tensor<bf16>, Tensor<f32>)> {
    let [q, k, v] = inputs;
    let [batch, queries, _] = sides(q);
    for [batch, len, cols] in [q, k].map(sides) {
        let count = batch.saturating_mul(len.next_multiple_of(deltas::GROUP_ROWS as usize)).saturating_mul(cols);
        require!(
            count <= MAX_ELEMENTS,
            BadInput("attention"),
            "a {batch} x {len} x {cols} input has {count} elements, with its sequences rounded up to 64 tokens; the \
             limit is {MAX_ELEMENTS}; use a smaller batch"
        );
    }
    admit(context, inputs, 2)?;
    let (y, log_sums) = (context.empty(q.shape())?, context.empty([batch, layer.heads, queries])?);
    if !y.is_empty() {
        let job = job(context, layer, inputs, &y);
        // SAFETY: `job` was built from the shapes of q, k and v, and `y` and `log_sums` are new allocations.
        unsafe { launch!(context, layer, job, forward::attend, (q, k, v, &y, &log_sums, &job)) }?;
    }
    Ok((y, log_sums))
}

/// Writes dq, dk and dv, which must not overlap any other argument. `y` and `log_sums` come from [`attend`].
pub fn gradients(
    context: &Context,
    layer: &Heads,
    inputs: [&Tensor<bf16>; 3],
    (y, log_sums): (&Tensor<bf16>, &Tensor<f32>),
    dy: &Tensor<bf16>,
    [dq, dk, dv]: [&Tensor<bf16>; 3],
) -> Result<()> {
    let [q, k, v] = inputs;
    let [batch, queries, _] = sides(q);
    assert!(dy.shape() == q.shape() && dq.shape() == q.shape() && dk.shape() == k.shape());
    assert!(dv.shape() == dk.shape() && dv.strides() == dk.strides());
    if dy.is_empty() {
        return Ok(());
    }
    admit(context, inputs, 7)?;
    let group_rows = deltas::GROUP_ROWS as usize;
    let shape = [batch, layer.heads, queries.div_ceil(group_rows), 2, group_rows];
    // The kernels read whole groups, and need zeros beyond the last query.
    let statistics = if queries.is_multiple_of(group_rows) {
        context.empty(shape)?
    } else {
        context.stream().zeros::<f32>(shape)?
    };
    let by_head = |tensor: &Tensor<bf16>| tensor.reshape([batch, queries, layer.heads, layer.head_size]);
    context.kernel::<deltas::attention_statistics>()?.run((&by_head(y)?, &by_head(dy)?, log_sums, &statistics))?;
    let [of_q, of_k] = [dq, dk].map(|output| job(context, layer, inputs, output));
    // SAFETY: the shapes are asserted above, `of_q` describes dq, and `of_k` describes dk and dv.
    unsafe {
        launch!(context, layer, of_q, queries::query_gradients, (q, k, v, dy, &statistics, dq, &of_q))?;
        Ok(launch!(context, layer, of_k, keys::key_gradients, (q, k, v, dy, &statistics, dk, dv, &of_k))?)
    }
}

/// Applies RoPE in place to the first `heads` heads of each row. Each sequence of rows covers `positions`.
pub fn rotate(
    context: &Context,
    x: &Matrix,
    heads: usize,
    rates: &Tensor<u64>,
    pairs: RotaryPairs,
    positions: std::ops::Range<usize>,
    is_backward: bool,
) -> Result<()> {
    let ([rows, pitch], half) = (super::sides(x), rates.len());
    assert!(x.is_row_major() && 2 * heads * half <= pitch);
    let (step, partner) = if pairs == RotaryPairs::Interleaved { (2, 1) } else { (1, half) };
    let tokens = positions.len();
    let shape = [rows / tokens.max(1), tokens, heads, half];
    let side = |offset| x.as_strided(shape, [tokens * pitch, pitch, 2 * half, step], offset);
    let arguments = (&side(0)?, &side(partner)?, rates, positions.start as u32, is_backward);
    Ok(context.kernel::<rotary::rotate>()?.run(arguments)?)
}
