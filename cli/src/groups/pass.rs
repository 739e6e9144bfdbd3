//! The tensors that each pass takes and makes.

use clap::ValueEnum;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Pass {
    /// Y[T,N] from X and W
    Forward,
    /// DX[T,K] from DY and W
    Dgrad,
    /// DW[G,N,K] from DY and X
    Wgrad,
}

impl Pass {
    pub fn name(self) -> &'static str {
        match self {
            Self::Forward => "forward",
            Self::Dgrad => "dgrad",
            Self::Wgrad => "wgrad",
        }
    }

    /// Its two operands, in the library's order, and its result.
    pub fn tensors(self) -> [&'static str; 3] {
        match self {
            Self::Forward => ["X", "W", "Y"],
            Self::Dgrad => ["DY", "W", "DX"],
            Self::Wgrad => ["DY", "X", "DW"],
        }
    }

    /// The axes of the same, each by its letter.
    pub fn axes(self, is_masked: bool) -> [&'static str; 3] {
        match self {
            Self::Forward if is_masked => ["GRK", "GNK", "GRN"],
            Self::Forward => ["TK", "GNK", "TN"],
            Self::Dgrad => ["TN", "GNK", "TK"],
            Self::Wgrad => ["TN", "TK", "GNK"],
        }
    }

    /// The letter of the axis that it sums over.
    pub fn summed(self) -> char {
        match self {
            Self::Forward => 'K',
            Self::Dgrad => 'N',
            Self::Wgrad => 'T',
        }
    }
}
