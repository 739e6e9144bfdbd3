//! The suites of dense GEMMs.

use tilewright::Order::{ColMajor, RowMajor};

use crate::harness::case::{Case, Precision};

/// A fixed list of cases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Suite {
    /// Five GEMMs that fill the GPU; in bf16 also in the layouts of the backward pass.
    Large,
    /// The large GEMMs, plus small, skinny, long-K and unaligned ones.
    Dense,
    /// The five large GEMMs, in the layout of the forward pass alone.
    Fused,
    /// The three passes of published models' dense layers, output heads included, at 1,000 to 32,768 tokens.
    Models,
}

const LARGE: [[usize; 3]; 5] = [[4096; 3], [8192; 3], [4096, 15360, 5120], [4096, 5120, 20480], [4096, 14336, 4096]];
const AWKWARD: [[usize; 3]; 5] =
    [[8192, 8192, 512], [256, 256, 65536], [1000, 1008, 1008], [4224, 4224, 4096], [4096, 2880, 2880]];
/// GPT-2's output layer. Its rows are not aligned, which cuBLASLt's fp8 kernels refuse.
const VOCABULARY: [usize; 3] = [4096, 50257, 768];

impl Suite {
    /// The suite's cases, grouped by precision.
    pub fn cases(self) -> Vec<Case> {
        if self == Self::Models {
            return Precision::ALL.into_iter().flat_map(super::models::cases).collect();
        }
        let mut cases = Vec::new();
        for precision in Precision::ALL {
            let forward = |shape| Case::new(shape, precision);
            cases.extend(LARGE.map(forward));
            if precision == Precision::Bf16 && self != Self::Fused {
                for layouts in [(RowMajor, RowMajor), (ColMajor, RowMajor)] {
                    cases.extend(LARGE.map(|shape| Case { shape, layouts, precision }));
                }
            }
            if self == Self::Dense {
                cases.extend([512, 1024, 2048, 3072].map(|size| forward([size; 3])));
                for [n, k] in [[4096, 4096], [14336, 4096], [4096, 14336]] {
                    cases.extend([1, 16, 64, 128, 512].map(|m| forward([m, n, k])));
                }
                cases.extend(AWKWARD.map(forward));
                cases.extend((precision == Precision::Bf16).then(|| forward(VOCABULARY)));
            }
        }
        cases
    }
}
