//! Flash attention.

use std::borrow::Cow;

use tilewright_dsl::Divisor;
use tilewright_dsl::attention::{AttentionFamily, AttentionVariant, Job, statistics_len};
use tilewright_dsl::parameter::{Kind, Parameters};
use tilewright_kernels::attention::Attention as Stock;
use tilewright_kernels::repack::copy;

use crate::device::simulator_cost::SimulatorCost;
use crate::device::{Stream, Tensor};
use crate::error::{Error, Result};
use crate::launch::{AnyKernel, Arguments, Call, Lines, Value, Values};
use crate::{DType, Order};

/// The limit on the rows of Q and of K, which keeps every position and its statistics within 31 bits.
const MAX_TOKENS: usize = 1 << 29;
/// The limit on packed sequences, each of which takes up to 128 more statistics for each head.
const MAX_SEQUENCES: usize = 1 << 22;

/// What errors call each kernel's parameters.
const NAMES: [&[&str]; 3] = [
    &["q", "k", "v", "y", "log_sums", "the query offsets", "the key offsets", "the job"],
    &["q", "k", "v", "y", "dy", "log_sums", "the statistics", "dq", "the query offsets", "the key offsets", "the job"],
    &["q", "k", "v", "dy", "the statistics", "dk", "dv", "the key offsets", "the query offsets", "the job"],
];

/// An `attention!` as a value.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Family {
    pub name: &'static str,
    pub variants: &'static [AttentionVariant],
    pub kinds: &'static [Kind],
}

impl Family {
    pub fn of<F: AttentionFamily>() -> Self {
        Self { name: F::NAME, variants: F::variants(), kinds: F::Arguments::KINDS }
    }
}

/// Flash attention, forward and backward: softmax(scale · Q Kᵀ) V for each head, under a mask and a score function.
///
/// Q and the output are \[batch, queries, heads, size\], and K and V \[batch, keys, KV heads, size\], where the KV heads
/// divide the heads. An input is read in place if each token's heads are contiguous and 16-byte aligned, and is otherwise
/// copied. A query that sees no key gets zeros. The same call always gives the same bits, in the backward pass too.
///
/// ```
/// use tilewright::{DType, Device, FlashAttention};
///
/// let device = Device::best()?;
/// let [q, k, v] = [1, 2, 3].map(|seed| device.random(DType::BF16, [1, 10, 2, 64], seed));
/// let (q, k, v) = (q?, k?, v?);
/// let attention = FlashAttention::new(&q, &k, &v).causal(true);
/// let (y, log_sums) = attention.forward()?;
/// // The first query sees only the first key.
/// assert_eq!(y.narrow(1, ..1)?.to_f64()?, v.narrow(1, ..1)?.to_f64()?);
/// let [dq, dk, dv] = attention.backward(&y, &log_sums, &y)?;
/// # Ok::<(), tilewright::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is computed until `forward` or `backward`"]
pub struct FlashAttention<'a> {
    inputs: [&'a Tensor; 3],
    /// The offsets of the packed sequences of queries, and of keys.
    offsets: Option<[&'a Tensor; 2]>,
    scale: Option<f32>,
    family: Family,
    arguments: Values<'a>,
    is_causal: bool,
    is_stock: bool,
    portable: bool,
    stream: Option<&'a Stream>,
}

/// A checked call.
struct Checked {
    variant: &'static AttentionVariant,
    /// Q, K and V as batches of matrices that TMA can read.
    inputs: [Tensor; 3],
    job: Job,
}

impl<'a> FlashAttention<'a> {
    /// Attention with no mask, in the stock kernels, which take `bf16` and heads of 64, 128 or 256.
    pub fn new<T>(q: &'a Tensor<T>, k: &'a Tensor<T>, v: &'a Tensor<T>) -> Self {
        Self {
            inputs: [q, k, v].map(Tensor::as_any),
            offsets: None,
            scale: None,
            family: Family { name: "FlashAttention", ..Family::of::<Stock>() },
            arguments: [Value::Absent; _],
            is_causal: false,
            is_stock: true,
            portable: false,
            stream: None,
        }
    }

    /// Whether each query sees only the keys up to its own position. The last query stands at the last key.
    pub fn causal(self, is_causal: bool) -> Self {
        Self { is_causal, ..self }
    }

    /// Sets the positive factor on Q Kᵀ. By default it is one over the square root of the head size.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Takes sequences of unequal lengths, packed end to end: no tensor then has a batch axis. Sequence `s` has the
    /// queries `queries[s]..queries[s + 1]`, and likewise its keys. FlashAttention calls these offsets `cu_seqlens`.
    ///
    /// They are read only on the device, and stop the kernel unless they rise from 0 to the number of tokens.
    pub fn sequences(self, queries: &'a Tensor<i32>, keys: &'a Tensor<i32>) -> Self {
        Self { offsets: Some([queries, keys].map(Tensor::as_any)), ..self }
    }

    /// Uses the kernels of an `attention!`, and gives its mask and score function these arguments.
    pub fn family<F: AttentionFamily>(self, arguments: impl Arguments<'a, F::Arguments>) -> Self {
        self.erased_family(Family::of::<F>(), arguments.values())
    }

    pub(crate) fn erased_family(self, family: Family, arguments: Values<'a>) -> Self {
        Self { family, arguments, is_stock: false, ..self }
    }

    /// Uses the `sm_80` kernels, as on a GPU other than Hopper.
    pub fn portable(self, portable: bool) -> Self {
        Self { portable, ..self }
    }

    /// Queues the work on `stream`.
    pub fn on(self, stream: &'a Stream) -> Self {
        Self { stream: Some(stream), ..self }
    }

    /// Queues the forward pass. Returns the output, and each query's natural log-sum-exp as \[batch, heads, queries\].
    pub fn forward(&self) -> Result<(Tensor, Tensor<f32>)> {
        let (checked, q, stream) = (self.check(2)?, self.inputs[0], self.stream());
        let (y, log_sums) = (stream.empty(q.dtype(), q.shape())?, stream.empty(DType::F32, self.log_sums_shape())?);
        if !y.is_empty() {
            let ([q, k, v], [of_q, of_k], job) = (&checked.inputs, self.offset_values(), Value::Data(&checked.job));
            let by_tokens = self.by_tokens("y", &y)?;
            let tensors = [q, k, v, &by_tokens, &log_sums].map(Value::Tensor);
            self.launch(&checked, 0, &[&tensors[..], &[of_q, of_k, job]].concat())?;
        }
        Ok((y, log_sums.typed()?))
    }

    /// Queues the backward pass, given the results of [`forward`](Self::forward). Returns dQ, dK and dV.
    pub fn backward<T, U>(&self, y: &Tensor<T>, log_sums: &Tensor<f32>, dy: &Tensor<U>) -> Result<[Tensor; 3]> {
        let [dq, dk, dv] = self.inputs.map(|input| self.stream().empty(input.dtype(), input.shape()));
        let gradients = [dq?, dk?, dv?];
        self.backward_into(y, log_sums, dy, gradients.each_ref()).map(|()| gradients)
    }

    /// As [`backward`](Self::backward), into tensors whose heads are contiguous and 16-byte aligned in each token.
    pub fn backward_into<T, U, G>(
        &self,
        y: &Tensor<T>,
        log_sums: &Tensor<f32>,
        dy: &Tensor<U>,
        gradients: [&Tensor<G>; 3],
    ) -> Result<()> {
        let (checked, [dq, dk, dv], stream) = (self.check(7)?, gradients.map(Tensor::as_any), self.stream());
        let [of_q, of_k, _] = self.inputs;
        for (name, tensor, like) in
            [("y", y.as_any(), of_q), ("dy", dy.as_any(), of_q), ("dq", dq, of_q), ("dk", dk, of_k), ("dv", dv, of_k)]
        {
            self.require_like(name, tensor, like.dtype(), like.shape())?;
        }
        self.require_like("log_sums", log_sums.as_any(), DType::F32, &self.log_sums_shape())?;
        if dy.is_empty() {
            let zero = stream.zeros::<u16>([1])?.erase();
            return [dk, dv].into_iter().try_for_each(|to| self.copy(&zero, to));
        }
        let (y, dy) = (self.readable("y", y.as_any())?, self.readable("dy", dy.as_any())?);
        let [dq, dk, dv] = [self.by_tokens("dq", dq)?, self.by_tokens("dk", dk)?, self.by_tokens("dv", dv)?];
        let ([q, k, v], [of_q, of_k], job) = (&checked.inputs, self.offset_values(), Value::Data(&checked.job));
        let ([planes, rows, cols], sequences) = (q.extents(), self.offsets.map_or(1, |[offsets, _]| offsets.len() - 1));
        let heads = cols / checked.variant.head_size as usize;
        let statistics = stream.empty(DType::F32, [planes, heads, statistics_len(rows, sequences)])?;
        let tensors = [q, k, v, &y, &dy, log_sums.as_any(), &statistics, &dq].map(Value::Tensor);
        self.launch(&checked, 1, &[&tensors[..], &[of_q, of_k, job]].concat())?;
        let tensors = [q, k, v, &dy, &statistics, &dk, &dv].map(Value::Tensor);
        self.launch(&checked, 2, &[&tensors[..], &[of_k, of_q, job]].concat())
    }

    fn stream(&self) -> Cow<'a, Stream> {
        self.stream.map_or_else(|| Cow::Owned(self.inputs[0].device().stream()), Cow::Borrowed)
    }

    #[cold]
    fn refuse(&self, argument: &str, reason: String) -> Error {
        Error::BadArgument { kernel: self.family.name, argument: argument.to_owned(), reason }
    }

    fn offset_values(&self) -> [Value<'a>; 2] {
        self.offsets.map_or([Value::Absent; 2], |both| both.map(Value::Tensor))
    }

    /// A tensor's batch, tokens, heads and head size.
    fn sizes(&self, name: &str, tensor: &Tensor) -> Result<[usize; 4]> {
        match (tensor.shape(), self.offsets) {
            (&[batch, tokens, heads, size], None) => Ok([batch, tokens, heads, size]),
            (&[tokens, heads, size], Some(_)) => Ok([1, tokens, heads, size]),
            (shape, None) => {
                Err(self.refuse(name, format!("has shape {shape:?}, but must be [batch, tokens, heads, size]")))
            }
            (shape, _) => {
                Err(self.refuse(name, format!("has shape {shape:?}, but packed sequences are [tokens, heads, size]")))
            }
        }
    }

    fn log_sums_shape(&self) -> Vec<usize> {
        let mut shape = self.inputs[0].shape().to_vec();
        shape.pop();
        let rank = shape.len();
        shape.swap(rank - 2, rank - 1);
        shape
    }

    fn require_like(&self, name: &str, tensor: &Tensor, dtype: DType, shape: &[usize]) -> Result<()> {
        if (tensor.dtype(), tensor.shape()) == (dtype, shape) {
            return Ok(());
        }
        Err(self.refuse(
            name,
            format!("is {} of shape {:?}, but must be {dtype} of shape {shape:?}", tensor.dtype(), tensor.shape()),
        ))
    }

    /// Checks the call, which makes `products` GEMMs for each head, and copies the inputs that need it.
    fn check(&self, products: usize) -> Result<Checked> {
        let [q, k, v] = self.inputs;
        let ([batch, queries, heads, size], [_, keys, groups, _]) = (self.sizes("q", q)?, self.sizes("k", k)?);
        let wanted = &[batch, keys, groups, size][usize::from(self.offsets.is_some())..];
        self.require_like("k", k, q.dtype(), wanted)?;
        self.require_like("v", v, q.dtype(), wanted)?;
        let scale = self.scale.unwrap_or((size as f32).sqrt().recip());
        let (argument, reason) = match self.offsets.map(|both| both.map(Tensor::len)) {
            _ if groups == 0 || !heads.is_multiple_of(groups) => {
                ("k", format!("has {groups} heads, which must divide the {heads} of q"))
            }
            _ if keys == 0 && !q.is_empty() => ("k", "has no tokens, so there is nothing to attend to".to_owned()),
            _ if self.scale.is_some() && !(scale > 0.0 && scale.is_finite()) => {
                ("the scale", format!("is {scale}, but must be positive and finite"))
            }
            _ if self.is_causal && !self.is_stock => {
                ("`causal`", "belongs to the stock kernels; say it in this family's mask".to_owned())
            }
            Some([of_q, of_k]) if of_q != of_k => {
                ("the key offsets", format!("number {of_k}, but the query offsets number {of_q}"))
            }
            lens if queries.max(keys) > MAX_TOKENS || lens.is_some_and(|[len, _]| len > MAX_SEQUENCES) => {
                let what = format!("attention of {queries} queries and {keys} keys");
                return Err(Error::TooLarge { what, limit: "2^29 of each, in 2^22 packed sequences".to_owned() });
            }
            _ => {
                let variant = self.variant(size)?;
                let keys_each = keys.div_ceil(self.offsets.map_or(1, |[offsets, _]| offsets.len().max(2) - 1));
                q.device().admit_work(SimulatorCost::attention([batch, queries, heads * size], keys_each, products))?;
                let inputs = [self.readable("q", q)?, self.readable("k", k)?, self.readable("v", v)?];
                let job = Job {
                    queries: queries as u32,
                    keys: keys as u32,
                    scale,
                    share: Divisor::new((heads / groups) as u32),
                };
                return Ok(Checked { variant, inputs, job });
            }
        };
        Err(self.refuse(argument, reason))
    }

    fn variant(&self, size: usize) -> Result<&'static AttentionVariant> {
        let (q, Family { name, variants, .. }) = (self.inputs[0], self.family);
        let of_arch = variants.iter().filter(|variant| variant.arch == q.device().best_arch(self.portable));
        of_arch.clone().find(|variant| (variant.input, variant.head_size as usize) == (q.dtype(), size)).ok_or_else(
            || {
                let offered: Vec<_> =
                    of_arch.map(|variant| format!("{} heads of {}", variant.input, variant.head_size)).collect();
                let reason = format!(
                    "q has {} heads of {size}, and it takes only {}; an `attention!` of your own may list others",
                    q.dtype(),
                    offered.join(", ")
                );
                Error::NoVariant { family: name, reason }
            },
        )
    }

    /// A tensor as a batch of matrices, with a row for each token.
    fn by_tokens(&self, name: &str, tensor: &Tensor) -> Result<Tensor> {
        let ([batch, tokens, heads, size], strides) = (self.sizes(name, tensor)?, tensor.strides());
        let &[of_tokens, of_heads, of_values] = strides.last_chunk().expect("it has three or four axes");
        if (heads > 1 && of_heads != size) || of_values != 1 {
            return Err(
                self.refuse(name, format!("has strides {strides:?}, but each token's heads must be contiguous"))
            );
        }
        tensor.as_strided([batch, tokens, heads * size], [strides[0], of_tokens, 1], 0)
    }

    /// As [`by_tokens`](Self::by_tokens), of a row-major copy if TMA cannot read the tensor itself.
    fn readable(&self, name: &str, tensor: &Tensor) -> Result<Tensor> {
        let is_readable =
            |view: &Tensor| Lines::of(view, Order::RowMajor).is_ok() && view.distinct_planes() == view.extents()[0];
        if let Some(view) = self.by_tokens(name, tensor).ok().filter(is_readable) {
            return Ok(view);
        }
        let copied = self.stream().empty(tensor.dtype(), tensor.shape())?;
        self.copy(tensor, &copied)?;
        self.by_tokens(name, &copied)
    }

    /// Copies 16-bit values from a tensor that broadcasts to the other.
    fn copy(&self, from: &Tensor, to: &Tensor) -> Result<()> {
        let [from, to] = [from, to].map(|tensor| tensor.reinterpret(DType::U16, tensor.shape(), tensor.strides(), 0));
        AnyKernel::of::<copy<u16>>().run(&self.stream(), None, &[(&from?).into(), (&to?).into()])
    }

    /// Queues kernel number `kernel` of the variant.
    fn launch(&self, Checked { variant, .. }: &Checked, kernel: usize, values: &[Value<'_>]) -> Result<()> {
        let (stream, mut call) = (self.stream(), Call::new(self.family.name, NAMES[kernel]));
        call.extend(variant.kinds[kernel], values);
        let causality = [Value::Word(self.is_causal.into())];
        call.extend(self.family.kinds, if self.is_stock { &causality } else { &self.arguments });
        call.check()?;
        let compiled = variant.compiled[kernel].ok_or(Error::NotCompiled { kernel: variant.name })?;
        call.launch_team(&stream, &stream.device().function(compiled)?, None)
    }
}
