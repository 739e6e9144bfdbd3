//! Whether tensors share memory.

use crate::device::Tensor;

/// Whether two elements may share an address. Exact for a matrix; a batch passes only if its strides nest.
#[inline]
pub(crate) fn overlaps_itself(tensor: &Tensor) -> bool {
    if tensor.shape().len() > 3 {
        return !tensor.is_empty() && !nests(steps_bytes(tensor).collect());
    }
    let (extents, strides) = (tensor.extents(), tensor.axis_strides());
    let ([planes, rows, cols], [_, row_stride, col_stride]) = (extents, strides);
    if tensor.len() <= 1 || (planes == 1 && col_stride == 1 && row_stride >= cols) {
        return false;
    }
    if planes > 1 {
        return !nests(steps_bytes(tensor).collect());
    }
    match gcd(row_stride, col_stride) {
        0 => true,
        // The nearest collision: `col_stride / unit` rows span the same distance as `row_stride / unit` columns.
        unit => col_stride / unit < rows && row_stride / unit < cols,
    }
}

/// Whether each stride exceeds the largest offset that the axes with shorter strides can reach together.
fn nests(mut axes: Vec<(u64, u64)>) -> bool {
    axes.sort_unstable_by_key(|&(_, stride)| stride);
    axes.into_iter().try_fold(0, |reach, (steps, stride)| (stride > reach).then(|| reach + stride * steps)).is_some()
}

pub(crate) fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// Whether two tensors may share a byte. Interleaved views count as disjoint only if, modulo one of their strides, they
/// take separate ranges of bytes.
#[inline]
pub(crate) fn may_overlap(first: &Tensor, second: &Tensor) -> bool {
    let (low, high) = if first.address() <= second.address() { (first, second) } else { (second, first) };
    let distance = high.address() - low.address();
    if distance >= low.span_bytes() || high.is_empty() {
        return false;
    }
    let separates = |pitch: u64| {
        let start = distance % pitch;
        start >= line_bytes(low, pitch) && start + line_bytes(high, pitch) <= pitch
    };
    !steps_bytes(low).chain(steps_bytes(high)).any(|(_, stride)| stride > 0 && separates(stride))
}

/// The bytes that a tensor spans, ignoring the axes whose strides are multiples of `pitch`.
fn line_bytes(tensor: &Tensor, pitch: u64) -> u64 {
    let within = steps_bytes(tensor).filter(|(_, stride)| !stride.is_multiple_of(pitch));
    within.map(|(steps, stride)| steps * stride).sum::<u64>() + tensor.dtype().bytes() as u64
}

/// For each axis with several elements: its size minus one, and its stride in bytes.
fn steps_bytes(tensor: &Tensor) -> impl Iterator<Item = (u64, u64)> {
    let axes = tensor.shape().iter().zip(tensor.strides()).filter(|(size, _)| **size > 1);
    axes.map(|(size, stride)| (*size as u64 - 1, (stride * tensor.dtype().bytes()) as u64))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::DType;
    use crate::device::Device;

    fn addresses(matrix: &Tensor) -> HashSet<u64> {
        let (cols, strides) = (matrix.shape()[1], matrix.strides());
        (0..matrix.len()).map(|i| matrix.address() + (i / cols * strides[0] + i % cols * strides[1]) as u64).collect()
    }

    #[test]
    fn no_shared_byte_is_missed_in_any_small_view() {
        let memory = Device::simulator().empty(DType::U8, [64]).unwrap();
        let view = |i: usize, offset| memory.as_strided([i % 4, i / 4 % 4], [i / 16 % 6, i / 96], offset).unwrap();
        for first in (0..576).map(|i| view(i, 0)) {
            let taken = addresses(&first);
            assert_eq!(overlaps_itself(&first), taken.len() < first.len(), "{first:?}");
            for second in (0..576 * 4).map(|i| view(i / 4, i % 4)).filter(|second| !may_overlap(&first, second)) {
                assert!(taken.is_disjoint(&addresses(&second)), "{first:?} and {second:?}");
            }
        }
    }

    #[test]
    fn a_batch_is_apart_only_if_no_address_repeats() {
        let memory = Device::simulator().empty(DType::U8, [64]).unwrap();
        let mut apart = 0;
        for strides in (0..13 * 13 * 13).map(|i| [i % 13, i / 13 % 13, i / 169]) {
            let batch = memory.as_strided([2, 3, 2], strides, 0).unwrap();
            let taken: HashSet<u64> = (0..2).flat_map(|plane| addresses(&batch.plane(plane).unwrap())).collect();
            assert!(overlaps_itself(&batch) || taken.len() == batch.len(), "{batch:?}");
            apart += usize::from(!overlaps_itself(&batch));
        }
        assert!(apart > 6, "every order of the axes is allowed");
    }

    #[test]
    fn blocks_of_one_matrix_are_apart() {
        let matrix = Device::simulator().empty(DType::F32, [8, 12]).unwrap();
        let columns = |range| matrix.narrow(1, range).unwrap();
        assert!(!may_overlap(&columns(0..4), &columns(4..12).t()));
        assert!(may_overlap(&columns(0..5), &columns(4..12)));
        let halves = |offset| matrix.as_strided([8, 3, 2], [12, 4, 1], offset).unwrap();
        assert!(!may_overlap(&halves(0), &halves(2)) && may_overlap(&halves(0), &halves(1)));
    }
}
