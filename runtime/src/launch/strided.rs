//! Strided tensors as kernel parameters: matrices, tables and views.

use tilewright_dsl::parameter::{Extent, Writer};

use crate::device::Tensor;

/// The axes of every such tensor, once leading ones of size 1 are added.
pub(super) const RANK: usize = 5;

fn padded(values: &[usize], missing: usize) -> [usize; RANK] {
    let mut padded = [missing; RANK];
    padded[RANK - values.len()..].copy_from_slice(values);
    padded
}

pub(super) fn padded_shape(tensor: &Tensor) -> [usize; RANK] {
    padded(tensor.shape(), 1)
}

/// The strides, with 0 for an axis of size 1 so that it broadcasts.
pub(super) fn steps(tensor: &Tensor) -> [usize; RANK] {
    let (shape, strides) = (padded_shape(tensor), padded(tensor.strides(), 0));
    std::array::from_fn(|axis| if shape[axis] == 1 { 0 } else { strides[axis] })
}

/// Whether `tensor` has just the leading axes of `shape`.
pub(super) fn lacks_last_axis(tensor: &Tensor, shape: [usize; RANK]) -> bool {
    padded_shape(tensor) == [1, shape[0], shape[1], shape[2], shape[3]]
}

/// Writes a tensor that starts at `address`. A vector of row results may lack its last axis, as `lacks_last_axis` says.
pub(super) fn encode(tensor: &Tensor, address: u64, extent: Extent, lacks_last_axis: bool, writer: &mut Writer) {
    let (shape, mut bytes) = (padded_shape(tensor), steps(tensor).map(|step| (step * tensor.dtype().bytes()) as u64));
    writer.word(address);
    match extent {
        Extent::Free(rank) => {
            (RANK - usize::from(rank)..RANK).for_each(|axis| writer.slice(shape[axis] as u64, bytes[axis]))
        }
        Extent::Table => {
            [shape[RANK - 2] as u64, bytes[RANK - 2], bytes[RANK - 1]].into_iter().for_each(|it| writer.word(it))
        }
        _ => {
            bytes.rotate_left(usize::from(lacks_last_axis));
            bytes.into_iter().for_each(|stride| writer.word(stride));
        }
    }
}
