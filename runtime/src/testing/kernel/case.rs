//! The cases of a kernel's property test.

use proptest::prelude::*;
use tilewright_dsl::descriptor::RegionSpec;
use tilewright_dsl::region::{MAX_CLUSTER_BLOCKS, MAX_ROW_THREADS};

use crate::Arch;

/// How a case's tensors lie in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::testing) enum Strides {
    Contiguous,
    /// Each row starts at a multiple of 16 bytes.
    Padded,
    /// Contiguous, from one element after an aligned address.
    Shifted,
    /// Each tensor has its own offset, gaps and order of axes, and an input may be broadcast.
    Mixed,
}

#[derive(Clone, Debug)]
pub(super) struct Case {
    /// The output's shape, of two or three axes.
    pub shape: Vec<usize>,
    pub strides: Strides,
    pub arch: Arch,
    pub seed: u64,
}

impl Case {
    /// The cases that every run has: both forms on both architectures, and each way in which threads can share a row.
    pub fn fixed(region: Option<RegionSpec>, seed: u64) -> Vec<Self> {
        use Arch::{Sm80, Sm90a};
        use Strides::*;
        let mut all = vec![
            (vec![3, 64], Contiguous, Sm90a),
            (vec![2, 5, 37], Mixed, Sm90a),
            (vec![70, 131], Contiguous, Sm80),
            (vec![67, 72], Mixed, Sm80),
            (vec![0, 16], Contiguous, Sm90a),
            (vec![2, 0], Contiguous, Sm90a),
            (vec![1, 1], Contiguous, Sm90a),
        ];
        match region.map(|region| (region.tile, region.values as usize)) {
            Some((None, values)) => {
                let block = values * MAX_ROW_THREADS as usize;
                all.extend([
                    (vec![5, 32 * values - 1], Shifted, Sm90a),
                    (vec![3, 100 * values + 3], Contiguous, Sm90a),
                    (vec![2, block + 75], Padded, Sm90a),
                    (vec![1, block + 75], Contiguous, Sm80),
                    (vec![2, block + 75], Mixed, Sm80),
                    (vec![1, block * MAX_CLUSTER_BLOCKS as usize + 41], Contiguous, Sm90a),
                ]);
            }
            Some((Some([rows, cols]), _)) => {
                let [rows, cols] = [rows as usize, cols as usize];
                all.extend([
                    (vec![2, 2 * rows + 16, cols + 16], Padded, Sm90a),
                    (vec![rows + 1, 2 * cols + 1], Mixed, Sm90a),
                ]);
            }
            None => all.push((vec![3, 1000], Padded, Sm90a)),
        }
        all.into_iter().zip(seed..).map(|((shape, strides, arch), seed)| Self { shape, strides, arch, seed }).collect()
    }

    /// Cases of up to about `most` elements, which shrink towards small, contiguous ones.
    pub fn any(most: usize) -> impl Strategy<Value = Self> {
        let near_power = (0..12u32, 0..3usize).prop_map(|(power, step)| (1 << power) + step - 1);
        let strides = prop::sample::select(&[Strides::Contiguous, Strides::Padded, Strides::Shifted, Strides::Mixed]);
        let arch = prop::sample::select(&[Arch::Sm90a, Arch::Sm80]);
        let sizes = (1..4usize, 1..300usize, prop_oneof![1..300usize, near_power, 1..6000usize]);
        (sizes, strides, arch, any::<u64>().no_shrink()).prop_map(move |((batch, rows, cols), strides, arch, seed)| {
            let rows = rows.min(most / (batch * cols.max(1))).max(1);
            Self { shape: if batch > 1 { vec![batch, rows, cols] } else { vec![rows, cols] }, strides, arch, seed }
        })
    }
}
