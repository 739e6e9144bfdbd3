//! The shapes and the values that tests and benchmarks give a `#[kernel]`'s parameters.

use std::ops::Range;

use tilewright_dsl::StripEpilogue;
use tilewright_dsl::data::Schema;
use tilewright_dsl::descriptor::RegionSpec;
use tilewright_dsl::parameter::{Extent, Kind};

use super::values::Values;
use crate::launch::{AnyKernel, shape_beside};
use crate::{DType, rounding};

/// The parameters of a `#[kernel]` or of a strip epilogue.
pub(super) struct Signature {
    pub kinds: &'static [Kind],
    pub names: &'static [&'static str],
    region: Option<RegionSpec>,
    pub has_tensor_cores: bool,
}

impl Signature {
    pub fn of_kernel(kernel: &AnyKernel) -> Self {
        Self {
            kinds: kernel.kinds,
            names: kernel.names,
            region: kernel.region,
            has_tensor_cores: kernel.tile.is_some() || kernel.is_chain,
        }
    }

    /// Arguments whose shapes follow from no region.
    pub fn of_arguments(names: &'static [&'static str], kinds: &'static [Kind]) -> Self {
        Self { kinds, names, region: None, has_tensor_cores: false }
    }

    pub fn of_strips(strips: &StripEpilogue) -> Self {
        Self { kinds: strips.kinds, names: strips.own_names(), region: Some(strips.region), has_tensor_cores: false }
    }

    /// What the output's columns must be a multiple of.
    pub fn column_multiple(&self) -> usize {
        if self.kinds.iter().any(|kind| matches!(kind, Kind::PanelsMut(..))) {
            return 8;
        }
        1 + usize::from(self.kinds.iter().any(|kind| matches!(kind.given(), Kind::Tensor(_, Extent::HalfWide, _))))
    }
}

/// The type and the shape of a tensor parameter for an output of `shape`, or `None` for any other parameter.
///
/// The K of a tensor-core kernel is `depth`.
pub(super) fn tensor_of(kernel: &Signature, kind: Kind, shape: &[usize], depth: usize) -> Option<(DType, Vec<usize>)> {
    let (&[ref batch @ .., rows, cols], tile) = (shape, kernel.region.and_then(|region| region.tile)) else {
        return None;
    };
    let (leading, all_rows) = (&shape[..shape.len() - 1], batch.iter().product::<usize>() * rows);
    let matrix = |rows, cols| [batch, &[rows, cols]].concat();
    Some(match (kind, tile) {
        (Kind::Optional(&kind), _) => return tensor_of(kernel, kind, shape, depth),
        (Kind::Tensor(dtype, extent, _), Some(tile)) if !matches!(extent, Extent::Table | Extent::Free(_)) => {
            (dtype, shape_beside(extent, tile, shape))
        }
        (Kind::PerRow(dtype), _) if kernel.has_tensor_cores => (dtype, vec![rows]),
        (Kind::Tensor(dtype, Extent::PerRow, _) | Kind::PerRow(dtype), _) => (dtype, leading.to_vec()),
        (Kind::Tensor(dtype, Extent::Free(1), _), _) if kernel.region.is_none() => (dtype, vec![all_rows * cols]),
        (Kind::Tensor(dtype, Extent::Free(1), _) | Kind::PerColumn(dtype), _) => (dtype, vec![cols]),
        (Kind::Tensor(dtype, Extent::Table | Extent::Free(2), _), _) => (dtype, vec![all_rows, cols]),
        (Kind::Tensor(dtype, ..) | Kind::Slice(dtype) | Kind::DisjointSlice(dtype), _) => (dtype, shape.to_vec()),
        (Kind::Lhs(dtype, _), _) => (dtype, matrix(rows, depth)),
        (Kind::Rhs(dtype, _), _) => (dtype, matrix(depth, cols)),
        (Kind::Output, _) => (DType::F32, shape.to_vec()),
        (Kind::Spread, _) => (DType::BF16, shape.to_vec()),
        (Kind::Panels(dtype) | Kind::PanelsMut(dtype, _), _) => (dtype, shape.to_vec()),
        (Kind::Scale | Kind::AbsMax, _) => (DType::F32, vec![1]),
        _ => return None,
    })
}

/// The bound below which an integer is a valid index into a row, and along every axis of every table and view.
pub(super) fn index_bound<'a>(cols: usize, tensors: impl Iterator<Item = (Kind, &'a [usize])>) -> usize {
    let indexed = tensors.flat_map(|(kind, shape)| match kind.given() {
        Kind::Tensor(_, Extent::Table | Extent::Free(_), _) => shape,
        _ => &[],
    });
    indexed.copied().fold(cols, usize::min)
}

/// The range from which an integer tensor's values are drawn: valid indices, or all of `i8`.
pub(super) fn integer_range(dtype: DType, bound: usize) -> Range<f64> {
    match dtype {
        DType::I8 => -128.0..128.0,
        _ => 0.0..(bound as f64).min(2f64.powi(8 * dtype.bytes() as i32 - i32::from(dtype == DType::I16))),
    }
}

/// The bits of `value` as a `dtype`. An integer type takes its floor, and wraps.
pub(super) fn to_word(dtype: DType, value: f64) -> u64 {
    rounding::round(dtype, value).unwrap_or(value.floor() as i128 as u64 & u64::MAX >> (64 - 8 * dtype.bytes()))
}

impl Values {
    /// The halves of a value with this structure. Its numbers are small and positive.
    pub(super) fn halves(&mut self, schema: Schema) -> Vec<u32> {
        match schema {
            Schema::Number(dtype) => {
                let word = self.scalar(dtype);
                [word as u32, (word >> 32) as u32][..schema.halves()].to_vec()
            }
            Schema::Array(&item, len) => (0..len).flat_map(|_| self.halves(item)).collect(),
            Schema::Struct(fields) => fields.iter().flat_map(|&(_, field)| self.halves(field)).collect(),
            Schema::Enum(variants) => vec![self.below(variants.len()) as u32],
            _ => vec![self.below(2) as u32],
        }
    }

    /// The bits of `count` values that are uniform over `range`.
    pub(super) fn within(&mut self, dtype: DType, range: &Range<f64>, count: usize) -> Vec<u64> {
        (0..count).map(|_| to_word(dtype, range.end - self.uniform() * (range.end - range.start))).collect()
    }
}
