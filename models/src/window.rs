//! How far back a layer's attention looks.

/// The tokens that a query attends to.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Window {
    /// All earlier tokens.
    #[default]
    Full,
    /// This many of the latest tokens.
    Sliding(usize),
    /// The earlier tokens of its own chunk, which has this length.
    Chunked(usize),
}

impl Window {
    /// The tokens that the cache must have room for.
    pub fn cached_tokens(self, context: usize) -> usize {
        match self {
            Self::Full => context,
            Self::Sliding(size) | Self::Chunked(size) => context.min(size),
        }
    }

    /// The mean number of tokens attended to, over the positions from `start` to `end`, or at `start` if there are none.
    pub fn mean_depth(self, start: usize, end: usize) -> f64 {
        let end = end.max(start + 1);
        (self.depth_integral(end) - self.depth_integral(start)) / (end - start) as f64
    }

    /// The integral of the number of tokens attended to, from position 0 to `end`.
    fn depth_integral(self, end: usize) -> f64 {
        let ramp = |tokens: usize| (tokens as f64).powi(2) / 2.0;
        match self {
            Self::Full => ramp(end),
            Self::Sliding(size) => ramp(end.min(size)) + end.saturating_sub(size) as f64 * size as f64,
            Self::Chunked(size) => (end / size) as f64 * ramp(size) + ramp(end % size),
        }
    }
}
