//! The three GEMMs of a training step.

/// One of the three GEMMs of a linear layer with input x\[M, K\] and weight W\[N, K\].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pass {
    /// The forward pass: y = x Wᵀ.
    Fprop,
    /// The input's gradient: dx = dy W.
    Dgrad,
    /// The weight's gradient: dW = dyᵀ x.
    Wgrad,
}

impl Pass {
    /// The passes of a training step, in order.
    pub const ALL: [Self; 3] = [Self::Fprop, Self::Dgrad, Self::Wgrad];

    /// `forward`, `dgrad` or `wgrad`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Fprop => "forward",
            Self::Dgrad => "dgrad",
            Self::Wgrad => "wgrad",
        }
    }

    /// The axes of a grouped GEMM's two operands and of its output, each by its letter. G counts the groups and T all
    /// tokens. R counts the rows of one group in the masked form, which only the forward pass has.
    #[doc(hidden)]
    pub fn grouped_axes(self, is_masked: bool) -> [&'static str; 3] {
        match self {
            Self::Fprop if is_masked => ["GRK", "GNK", "GRN"],
            Self::Fprop => ["TK", "GNK", "TN"],
            Self::Dgrad => ["TN", "GNK", "TK"],
            Self::Wgrad => ["TN", "TK", "GNK"],
        }
    }
}
