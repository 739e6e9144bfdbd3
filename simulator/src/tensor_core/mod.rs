//! Tensor cores, bit for bit: `mma.sync`, `wgmma`, `tcgen05.mma`, and the moves that feed them.
//!
//! Everything here is a pure function of one warp's registers and its block's shared memory. A lane's place in a
//! fragment is given by its quad, `lane / 4`, and its position in the quad, `lane % 4`.

mod arithmetic;
mod descriptor;
mod double;
mod fast_path;
mod fp4;
mod fragment;
mod integer;
mod matrix_move;
mod mma_sync;
mod product;
mod scales;
mod tcgen05;
#[cfg(test)]
mod tests;
mod wgmma;
mod wmma;

pub(crate) use crate::numeric::narrow::Format;
pub(crate) use arithmetic::{Accumulator, Datapath};
pub(crate) use descriptor::SharedOperand;
pub(crate) use fast_path::Column;
pub(crate) use integer::{IntegerPath, Term};
pub(crate) use matrix_move::{MatrixShape, Rows};
pub(crate) use mma_sync::Mma;
pub(crate) use product::{Kind, Product};
pub(crate) use scales::{ScaleCount, ScaleType, Scales};
pub(crate) use tcgen05::{LoadShape, Shape, expand};
pub(crate) use wgmma::{Inputs, OperandA, Wgmma};
pub(crate) use wmma::{Role, Wmma};

/// One 32-bit register across the lanes of a warp.
pub(crate) type Register = [u32; 32];

/// The rows of A and D that one warp holds.
pub(crate) const WARP_ROWS: usize = 16;

/// The extent of an instruction along K, whatever the type.
const LINE_BYTES: usize = 32;

/// A row of A or a column of B, as stored.
pub(crate) type Line = [u8; LINE_BYTES];
