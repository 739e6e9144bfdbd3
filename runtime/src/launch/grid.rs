//! The blocks and threads of a launch.

use crate::error::{Error, Result};

const MAX_BLOCKS: [u64; 3] = [i32::MAX as u64, 65_535, 65_535];
const MAX_THREADS: [u32; 3] = [1024, 1024, 64];
const MAX_BLOCK_THREADS: u32 = 1024;
const DEFAULT_THREADS: u32 = 256;

/// The longest axis of a matrix. TMA's coordinates are `i32`, and a cluster's tiles may reach past the edge.
pub(crate) const MAX_EXTENT: usize = (1 << 31) - (1 << 16);

/// The blocks and threads that run a per-thread kernel. A grid with no blocks launches nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    blocks: [u64; 3],
    /// `None` for the block size that the kernel itself requires.
    threads: Option<[u32; 3]>,
}

impl Grid {
    /// A grid of `blocks` blocks of `threads` threads, each with one to three axes: `Grid::new([8, 8], [256])`.
    pub fn new<const B: usize, const T: usize>(blocks: [u32; B], threads: [u32; T]) -> Self {
        const { assert!(B <= 3 && T <= 3, "a grid and a block have at most three axes") };
        let padded = |sizes: &[u32]| std::array::from_fn(|axis| sizes.get(axis).copied().unwrap_or(1));
        Self { blocks: padded(&blocks).map(u64::from), threads: Some(padded(&threads)) }
    }

    /// A grid of `blocks` blocks, for a kernel that fixes its own block size, as a chain does.
    pub fn blocks<const B: usize>(blocks: [u32; B]) -> Self {
        Self { threads: None, ..Self::new(blocks, []) }
    }

    pub(super) fn is_along_x(self) -> bool {
        self.blocks[1..] == [1, 1]
    }

    /// At least `threads` threads along x, in blocks of 256.
    pub fn covering(threads: usize) -> Self {
        Self {
            blocks: [(threads as u64).div_ceil(DEFAULT_THREADS.into()), 1, 1],
            threads: Some([DEFAULT_THREADS, 1, 1]),
        }
    }

    /// The blocks and threads, for a kernel that may require a number of threads along x.
    pub(super) fn checked(self, kernel: &'static str, required: Option<u32>) -> Result<([u32; 3], [u32; 3])> {
        let (blocks, Some(threads)) = (self.blocks, self.threads.or(required.map(|count| [count, 1, 1]))) else {
            return Err(Error::BadKernel {
                kernel,
                reason: "it has no block size of its own; give one with `Grid::new`".to_owned(),
            });
        };
        let reason = if let Some(wanted) = required.filter(|&wanted| threads != [wanted, 1, 1]) {
            format!("its blocks have {wanted} threads along x, and the grid gives them {threads:?}")
        } else if (0..3).any(|axis| blocks[axis] > MAX_BLOCKS[axis]) {
            format!("the grid has {blocks:?} blocks, and may have at most {MAX_BLOCKS:?}")
        } else if (0..3).any(|axis| !(1..=MAX_THREADS[axis]).contains(&threads[axis]))
            || threads.iter().product::<u32>() > MAX_BLOCK_THREADS
        {
            format!("a block of {threads:?} threads must have 1 to {MAX_BLOCK_THREADS}, and at most {MAX_THREADS:?}")
        } else {
            return Ok((blocks.map(|count| count as u32), threads));
        };
        Err(Error::BadKernel { kernel, reason })
    }
}
