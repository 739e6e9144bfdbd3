//! The groups of a grouped GEMM's launch.

use tilewright_dsl::tile::GroupsLayout;

use crate::GroupAxis;
use crate::device::Tensor;

/// The group sizes, which are in device memory, and the rows that they divide.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Grouping<'a> {
    /// Contiguous `i32`: at least one, and at most [`MAX_GROUPS`].
    pub sizes: &'a Tensor,
    pub axis: GroupAxis,
    /// The rows of all groups together, or the capacity of each group if the groups are masked.
    pub rows: usize,
    pub is_masked: bool,
    /// Whether every size is a multiple of 128, so that groups along K need no padding.
    pub is_padded: bool,
    /// The caller's guess at a group's rows.
    pub expected_rows: Option<usize>,
}

/// The limit on groups, which is CUDA's limit on `gridDim.y`.
pub(crate) const MAX_GROUPS: usize = 65_535;

impl<'a> Grouping<'a> {
    /// Consecutive, unmasked groups of any sizes, which divide `rows` rows.
    pub fn of_rows(sizes: &'a Tensor, axis: GroupAxis, rows: usize) -> Self {
        Self { sizes, axis, rows, is_masked: false, is_padded: false, expected_rows: None }
    }

    pub fn count(&self) -> usize {
        self.sizes.len()
    }

    /// Estimates the number of non-empty groups and the rows of each, as the host never reads the sizes.
    pub fn typical(&self) -> [usize; 2] {
        let even = if self.is_masked { self.rows } else { self.rows.div_ceil(self.count()) };
        let rows = self.expected_rows.map_or(even, |rows| rows.max(1).min(self.rows));
        let is_sparse = !self.is_masked && self.axis == GroupAxis::M;
        [if is_sparse { self.rows.div_ceil(rows.max(1)).clamp(1, self.count()) } else { self.count() }, rows]
    }

    /// An upper bound on the tiles of `height` rows that cover the groups, whatever their sizes.
    pub fn most_pieces(&self, height: usize) -> usize {
        if self.is_masked {
            return self.count() * self.rows.div_ceil(height);
        }
        let started = self.count().min(self.rows);
        started + (self.rows - started) / height
    }

    pub(super) fn layout(&self, faults: &Tensor) -> GroupsLayout {
        let (count, rows) = (self.count() as u32, self.rows as u32);
        GroupsLayout { sizes: self.sizes.address(), faults: faults.address(), count, rows, is_masked: self.is_masked }
    }
}
