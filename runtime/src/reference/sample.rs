//! Chooses which rows and columns of a GEMM to check, and downloads only those.

use crate::device::Tensor;
use crate::error::Result;
use crate::rounding;

/// The first two and last two lines are always checked.
const EDGE_LINES: usize = 2;
/// Keeps the `f64` copy of one operand's lines to 128 MiB.
const MAX_VALUES: usize = 1 << 24;
/// An element costs about this many multiply-adds to judge, however short its sum.
pub(super) const MIN_K: usize = 128;
/// The least budget, in multiply-adds, that a sampled matrix of a batch gets.
const MIN_PLANE_BUDGET: u64 = 1 << 22;

/// The rows and columns to check in each of `planes` matrices, for about `budget` multiply-adds in all.
pub(super) fn choose([m, n, k]: [usize; 3], budget: u64, planes: usize) -> [Vec<usize>; 2] {
    if m == 0 || n == 0 {
        return [vec![], vec![]];
    }
    let elements = usize::try_from(budget).unwrap_or(usize::MAX) / planes / k.max(MIN_K);
    let limit = |lines: usize, size: usize| lines.min(MAX_VALUES / planes / k.max(1)).max(2 * EDGE_LINES).min(size);
    let rows = limit(elements.isqrt().max(elements / n), m);
    [spread(rows, m), spread(limit(elements / rows, n), n)]
}

/// The batch indices to check, the first and last included.
pub(super) fn planes(count: usize, [m, n, k]: [usize; 3], budget: u64) -> Vec<usize> {
    let each = (m as u64).saturating_mul(n as u64).saturating_mul(k.max(MIN_K) as u64).clamp(1, MIN_PLANE_BUDGET);
    let affordable =
        usize::try_from(budget / each).unwrap_or(usize::MAX).min(MAX_VALUES / ((m + n).min(256) * k).max(1));
    spread(affordable.max(2 * EDGE_LINES).min(count), count)
}

/// Samples indices along each axis, the edges included, until `cost` fits `budget`. The longest axis is thinned first.
pub(super) fn thin<const AXES: usize>(
    sizes: [usize; AXES],
    cost: impl Fn([f64; AXES]) -> f64,
    budget: u64,
) -> [Vec<usize>; AXES] {
    let mut counts = sizes;
    while cost(counts.map(|count| count as f64)) > budget as f64 {
        let Some(most) = counts.iter_mut().max().filter(|most| **most > 2 * EDGE_LINES) else { break };
        *most -= most.div_ceil(8);
    }
    std::array::from_fn(|axis| spread(counts[axis], sizes[axis]))
}

/// Samples `count` of `0..size`: the edges, and one index from each equal interval of the rest. The offset within the
/// interval varies, or every index could fall on the same row of a tile.
fn spread(count: usize, size: usize) -> Vec<usize> {
    if count == size {
        return (0..size).collect();
    }
    let (parts, inner) = ((count - 2 * EDGE_LINES) as u128, (size - 2 * EDGE_LINES) as u128);
    let inside = (0..parts).map(|part| {
        let (start, end) = (part * inner / parts, (part + 1) * inner / parts);
        let golden_fraction = u128::from((part as u32).wrapping_mul(0x9E37_79B9));
        EDGE_LINES + (start + (((end - start) * golden_fraction) >> 32)) as usize
    });
    (0..EDGE_LINES).chain(inside).chain(size - EDGE_LINES..size).collect()
}

/// The values of a matrix where `rows` cross `cols`, row by row.
pub(super) fn fetch(matrix: &Tensor, rows: &[usize], cols: impl Iterator<Item = usize> + Clone) -> Result<Vec<f64>> {
    let (dtype, row_stride, col_stride) = (matrix.dtype(), matrix.strides()[0], matrix.strides()[1]);
    let value =
        |span: &[u8], at: usize| rounding::widen(dtype, rounding::word(&span[at * dtype.bytes()..][..dtype.bytes()]));
    let mut values = Vec::new();
    if col_stride <= 1 && 4 * rows.len() < matrix.shape()[0] {
        for &row in rows {
            let span = matrix.narrow(0, row..=row)?.read_span()?;
            values.extend(cols.clone().map(|col| value(&span, col * col_stride)));
        }
    } else {
        let span = matrix.read_span()?;
        for &row in rows {
            values.extend(cols.clone().map(|col| value(&span, row * row_stride + col * col_stride)));
        }
    }
    Ok(values)
}

/// The bytes of these whole rows of a matrix, one after another.
pub(super) fn fetch_rows(matrix: &Tensor, rows: &[usize]) -> Result<Vec<u8>> {
    let (size, cols, [row_stride, col_stride]) =
        (matrix.dtype().bytes(), matrix.shape()[1], [0, 1].map(|axis| matrix.strides()[axis]));
    if cols == 0 || rows.is_empty() {
        return Ok(Vec::new());
    }
    let mut bytes = Vec::with_capacity(rows.len() * cols * size);
    // A call to the driver takes as long as copying about this much.
    const CALL_BYTES: usize = 64 << 10;
    if col_stride == 1 && (rows.len() * (cols * size + CALL_BYTES)) < matrix.span_bytes() as usize {
        for &row in rows {
            bytes.extend(matrix.narrow(0, row..=row)?.read_span()?);
        }
        return Ok(bytes);
    }
    // A column-major matrix is read a few columns at a time, so that it is never on the host whole.
    const CHUNK_BYTES: usize = 4 << 20;
    if col_stride > row_stride && matrix.span_bytes() as usize > CHUNK_BYTES {
        let chunk_cols = (CHUNK_BYTES / (col_stride * size)).max(1);
        bytes.resize(rows.len() * cols * size, 0);
        for first in (0..cols).step_by(chunk_cols) {
            let chunk = first..cols.min(first + chunk_cols);
            let span = matrix.narrow(1, chunk.clone())?.read_span()?;
            for (&row, line) in rows.iter().zip(bytes.chunks_exact_mut(cols * size)) {
                for (col, value) in line[first * size..chunk.end * size].chunks_exact_mut(size).enumerate() {
                    value.copy_from_slice(&span[(row * row_stride + col * col_stride) * size..][..size]);
                }
            }
        }
        return Ok(bytes);
    }
    let (span, run) = (matrix.read_span()?, if col_stride == 1 { cols } else { 1 });
    for &row in rows {
        for col in (0..cols).step_by(run) {
            bytes.extend_from_slice(&span[(row * row_stride + col * col_stride) * size..][..run * size]);
        }
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_of_a_large_column_major_matrix_come_whole_from_several_chunks() -> Result<()> {
        let ([rows, cols], wanted) = ([1500, 1501], [0, 700, 1499]);
        let values: Vec<f32> = (0..rows * cols).map(|index| index as f32).collect();
        let matrix = crate::Device::simulator().upload(&values, [cols, rows])?.t();
        let of_row = |row: usize| (0..cols).flat_map(move |col| ((col * rows + row) as f32).to_le_bytes());
        assert!(fetch_rows(matrix.as_any(), &wanted)? == wanted.into_iter().flat_map(of_row).collect::<Vec<_>>());
        Ok(())
    }
}
