//! A *side* is one implementation in a comparison: one of our variants, or a peer's algorithm.

use tilewright::{Graph, Result, Stream, Tensor};

/// One set of a case's tensors.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Operands {
    /// \[M, K\].
    pub a: Tensor,
    /// \[K, N\].
    pub b: Tensor,
    /// \[M, N\], row-major bf16.
    pub d: Tensor,
    /// The scales of 8-bit A and B, which all sets share.
    pub scales: Option<[Tensor<f32>; 2]>,
}

type Launch<'a> = Box<dyn Fn(&Stream, &Operands) -> Result<()> + 'a>;

/// One implementation to time on a problem: one of our variants, or a peer's algorithm.
pub struct Side<'a> {
    name: String,
    launch: Launch<'a>,
}

impl<'a> Side<'a> {
    /// A side whose `launch` queues the whole operation on the stream that it is given.
    pub fn new(name: impl Into<String>, launch: impl Fn(&Stream, &Operands) -> Result<()> + 'a) -> Self {
        Self { name: name.into(), launch: Box::new(launch) }
    }

    /// Its name in reports.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Queues one launch on `set`.
    pub fn launch(&self, stream: &Stream, set: &Operands) -> Result<()> {
        (self.launch)(stream, set)
    }

    /// Fills the output of `set` with NaN, queues one launch, and returns that output.
    pub(crate) fn result<'s>(&self, stream: &Stream, set: &'s Operands) -> Result<&'s Tensor> {
        stream.fill(&set.d, 0xFF)?;
        self.launch(stream, set).map(|()| &set.d)
    }

    /// A graph of `laps` launches on each set, taking the sets in turn.
    pub fn capture(&self, stream: &Stream, sets: &[Operands], laps: usize) -> Result<Graph> {
        stream.capture(|| (0..laps).flat_map(|_| sets).try_for_each(|set| self.launch(stream, set)))
    }
}
