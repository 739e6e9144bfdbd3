//! `wmma` fragments, laid out as ptxas lays them out for Hopper.
//!
//! A fragment is a sequence of `mma.sync` fragments, and `wmma.mma` is one `mma.sync` for each tile of D. The shape
//! m8n32k16 is computed transposed, as m32n8k16 with A and B swapped.

use std::ops::Range;

/// Which matrix a fragment is of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    A,
    B,
    Accumulator,
}

/// One of the shapes of `wmma`.
#[derive(Clone, Copy)]
pub(crate) struct Wmma {
    /// M and N, after any swap.
    rows: usize,
    columns: usize,
    pub k: usize,
    pub is_swapped: bool,
}

impl Wmma {
    pub fn new([m, n, k]: [u32; 3]) -> Option<Self> {
        let is_known = matches!([m, n, k], [16, 16, 16 | 8] | [32, 8, 16] | [8, 32, 16] | [8, 8, 4 | 32 | 128]);
        is_known.then_some(Self {
            rows: m.max(n) as usize,
            columns: m.min(n) as usize,
            k: k as usize,
            is_swapped: n > m,
        })
    }

    /// The M of each `mma.sync`.
    pub fn tile_rows(self) -> usize {
        self.rows.min(16)
    }

    /// The rows and columns of a matrix.
    pub fn extents(self, role: Role) -> [usize; 2] {
        let [m, n] = if self.is_swapped { [self.columns, self.rows] } else { [self.rows, self.columns] };
        match role {
            Role::A => [m, self.k],
            Role::B => [self.k, n],
            Role::Accumulator => [m, n],
        }
    }

    /// How many distinct registers hold a matrix whose elements have `bits`. An f16 A or B repeats them to make eight.
    pub fn registers(self, role: Role, bits: usize) -> usize {
        self.extents(role).iter().product::<usize>() * bits / (32 * bits.max(32))
    }

    /// The row and column of the `element`th value in a lane's register.
    pub fn place(self, role: Role, bits: usize, register: usize, lane: usize, element: usize) -> [usize; 2] {
        let (per_register, groups) = ((32 / bits).max(1), self.tile_rows() / 8);
        let k_steps = self.k / (4 * per_register);
        let along_k = |step: usize| (4 * step + lane % 4) * per_register + element;
        let [row, column] = match role {
            Role::Accumulator => {
                let index = register * per_register + element;
                let (tile, group) = (index / (2 * groups), index / 2 % groups);
                let [first_row, first_column] = if self.columns > 8 { [0, 8 * tile] } else { [16 * tile, 0] };
                [first_row + 8 * group + lane / 4, first_column + 2 * (lane % 4) + index % 2]
            }
            _ if (role == Role::A) != self.is_swapped => {
                let (tile, within) = (register / (groups * k_steps), register % (groups * k_steps));
                [16 * tile + 8 * (within % groups) + lane / 4, along_k(within / groups)]
            }
            _ => [along_k(register % k_steps), 8 * (register / k_steps) + lane / 4],
        };
        if self.is_swapped { [column, row] } else { [row, column] }
    }

    /// For each `mma.sync`, its share of the registers of A, B and D, after any swap. `counts` are its own of each.
    pub fn tiles(self, counts: [usize; 3]) -> impl Iterator<Item = [Range<usize>; 3]> {
        (0..self.rows * self.columns / (8 * self.tile_rows())).map(move |tile| {
            let indices = if self.columns > 8 { [0, tile, tile] } else { [tile, 0, tile] };
            std::array::from_fn(|at| indices[at] * counts[at]..(indices[at] + 1) * counts[at])
        })
    }
}
