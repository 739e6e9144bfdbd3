//! The mainloop.

use crate::instruction::wgmma::Inputs;
use crate::tile::{Block, Claim, Fragments, Multiplier, Output, Scheduler, Slot, Tiling, Work};

/// How operands reach shared memory.
pub trait Loader<T: Tiling> {
    /// What a stage holds.
    type Payload: Inputs;

    /// Fills a stage with one block of K for `work`.
    fn load(&self, slot: Slot<T, Self::Payload>, work: &Work, k_block: u32);
}

/// Computes every tile that `scheduler` gives this block, and hands each to `finish`.
#[inline(always)]
pub fn mainloop<T: Tiling, M: Multiplier<T>>(
    mut block: Block<T>,
    scheduler: impl Scheduler,
    loader: impl Loader<T>,
    output: Output,
    finish: impl Fn(Fragments<T>, Claim<'_, T>),
) {
    let (mut fill, mut drain) = block.pipeline();
    let (tiles, claims) = block.schedule(scheduler, output);
    block.specialize(
        |producer| {
            for work in tiles {
                for k_block in work.k_blocks() {
                    loader.load(fill.next(producer), &work, k_block);
                }
            }
        },
        |consumer| {
            for tile in claims.of(consumer) {
                let mut sums = M::zero(consumer);
                for _ in tile.k_blocks() {
                    sums.mma(drain.next(consumer));
                }
                finish(sums.finish(&tile), tile);
            }
        },
    );
}
