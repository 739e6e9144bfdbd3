//! Hopper's tensor cores, bit for bit: `wgmma`, `mma.sync`, and the `ldmatrix` and `stmatrix` that feed them.
//!
//! Everything here is a pure function of one warp's registers and its block's shared memory. A lane's place in a
//! fragment is given by its quad, `lane / 4`, and its position in the quad, `lane % 4`.

mod arithmetic;
mod descriptor;
mod double;
mod fast_path;
mod fragment;
mod integer;
mod matrix_move;
mod mma_sync;
#[cfg(test)]
mod tests;
mod wgmma;
mod wmma;

pub(crate) use arithmetic::{Accumulator, Datapath};
pub(crate) use integer::{IntegerPath, Term};
pub(crate) use matrix_move::{load_matrix, place as matrix_place, store_matrix};
pub(crate) use mma_sync::Mma;
pub(crate) use wgmma::{Inputs, OperandA, Wgmma};
pub(crate) use wmma::{Role, Wmma};

/// One 32-bit register across the lanes of a warp.
pub(crate) type Register = [u32; 32];

/// The rows of A and D that one warp holds.
const WARP_ROWS: usize = 16;

/// The extent of an instruction along K, whatever the type.
const LINE_BYTES: usize = 32;

/// A row of A or a column of B, as stored.
type Line = [u8; LINE_BYTES];
