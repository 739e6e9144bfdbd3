//! Decoded `tcgen05` instructions, which work on Blackwell's tensor memory (TMEM).

use super::{Address, Register, Source};
use crate::tensor_core::{Format, Kind, LoadShape, ScaleCount};

/// `is_pair` stands for `.cta_group::2`: the instruction acts on both blocks of a CTA pair.
pub(crate) enum Tcgen05 {
    Alloc {
        slot: Address,
        columns: Source,
        is_pair: bool,
    },
    Dealloc {
        address: Source,
        columns: Source,
        is_pair: bool,
    },
    Relinquish {
        is_pair: bool,
    },
    Load {
        at: Transfer,
        results: Vec<Register>,
    },
    Store {
        at: Transfer,
        values: Vec<Source>,
    },
    /// `wait::st`, or else `wait::ld`.
    Wait {
        for_stores: bool,
    },
    FenceBefore,
    FenceAfter,
    Commit {
        barrier: Address,
        multicast: Option<Source>,
        is_pair: bool,
    },
    Copy(TcgenCopy),
    Mma(TcgenMma),
}

impl Tcgen05 {
    /// Whether it has `.cta_group::2`, if it has a `.cta_group`.
    pub fn is_pair(&self) -> Option<bool> {
        match *self {
            Self::Alloc { is_pair, .. }
            | Self::Dealloc { is_pair, .. }
            | Self::Relinquish { is_pair }
            | Self::Commit { is_pair, .. }
            | Self::Copy(TcgenCopy { is_pair, .. })
            | Self::Mma(TcgenMma { is_pair, .. }) => Some(is_pair),
            _ => None,
        }
    }
}

/// The part of tensor memory that a `tcgen05.ld` or a `tcgen05.st` moves.
#[derive(Clone, Copy)]
pub(crate) struct Transfer {
    pub address: Address,
    pub shape: LoadShape,
    /// Whether each register holds the low halves of two neighbouring columns.
    pub is_packed: bool,
}

/// `tcgen05.cp`
pub(crate) struct TcgenCopy {
    pub to: Address,
    pub descriptor: Source,
    pub rows: usize,
    pub columns: u32,
    /// The row that a lane receives, if any.
    pub row_of: fn(usize) -> Option<usize>,
    /// The packed format that is expanded to a byte for each value.
    pub packed: Option<Format>,
    pub is_pair: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum TcgenA {
    Descriptor(Source),
    Tensor(Address),
}

/// `tcgen05.mma`
pub(crate) struct TcgenMma {
    pub kind: Kind,
    pub d: Address,
    pub a: TcgenA,
    pub b: Source,
    pub instruction: Source,
    /// The block scales in a line, and the addresses of A's and of B's.
    pub scales: Option<(ScaleCount, [Address; 2])>,
    /// A bit for each lane that keeps its old values. Empty if there is none.
    pub disabled_lanes: Vec<Source>,
    pub accumulates: Source,
    /// The old accumulator is divided by two to this power.
    pub shift: u32,
    pub is_pair: bool,
}
