//! Copies of operands that a variant cannot read where they lie.

use tilewright_dsl::Kernel;
use tilewright_kernels::repack::{SIDE, THREADS, repack};

use crate::kernel::ALIGN_BYTES;
use crate::{Device, Element, Grid, Order, Result, Stream, Tensor};

/// Long lines start on the L2's own, so that no box reads more of them than it must.
const CACHE_LINE_BYTES: usize = 128;

/// The matrix whose rows are the lines of `matrix` in `order`, or the other way round.
fn by_lines(matrix: &Tensor, order: Order) -> Tensor {
    if order == Order::RowMajor { matrix.clone() } else { matrix.t() }
}

/// The different planes of a copy in `order`, the lines of each, and the bytes between lines.
fn measure(matrix: &Tensor, order: Order) -> [usize; 3] {
    let [_, rows, cols] = matrix.extents();
    let (lines, len) = if order == Order::RowMajor { (rows, cols) } else { (cols, rows) };
    let bytes = len * matrix.dtype().bytes();
    let pitch = bytes.next_multiple_of(if bytes > CACHE_LINE_BYTES { CACHE_LINE_BYTES } else { ALIGN_BYTES as usize });
    [matrix.distinct_planes(), lines, pitch]
}

/// The workspace that a copy in `order` takes. Another can follow it.
pub(super) fn bytes(matrix: &Tensor, order: Order) -> usize {
    let bytes = measure(matrix, order).into_iter().fold(1, usize::saturating_mul);
    bytes.checked_next_multiple_of(CACHE_LINE_BYTES).unwrap_or(usize::MAX)
}

/// Loads the kernel that [`copy`] will need.
pub(super) fn load(device: &Device, matrix: &Tensor) -> Result<()> {
    match matrix.dtype().bytes() {
        1 => device.kernel::<repack<u8>>().map(drop),
        2 => device.kernel::<repack<u16>>().map(drop),
        _ => device.kernel::<repack<u32>>().map(drop),
    }
}

/// Queues a copy of an operand into `workspace` from `offset_bytes` on, and returns it. A shared matrix is copied once.
pub(super) fn copy(
    stream: &Stream,
    matrix: &Tensor,
    order: Order,
    workspace: &Tensor<u8>,
    offset_bytes: usize,
) -> Result<Tensor> {
    let (from, dtype) = (by_lines(matrix, order), matrix.dtype());
    let [planes, lines, pitch_bytes] = measure(matrix, order);
    let (shape, pitch) = ([planes, lines, from.extents()[2]], pitch_bytes / dtype.bytes());
    let to = workspace.reinterpret(dtype, shape, [lines * pitch, pitch, 1], offset_bytes)?;
    match dtype.bytes() {
        1 => launch::<u8>(stream, &from, &to)?,
        2 => launch::<u16>(stream, &from, &to)?,
        _ => launch::<u32>(stream, &from, &to)?,
    }
    Ok(by_lines(&to, order))
}

fn launch<Bits: Element>(stream: &Stream, from: &Tensor, to: &Tensor) -> Result<()>
where
    repack<Bits>: Kernel<Parameters = (*const Bits, *mut Bits, u32, u32, u64, u64, u64, u64)>,
{
    let bits = |matrix: &Tensor| matrix.reinterpret(Bits::DTYPE, matrix.shape(), matrix.strides(), 0);
    let [planes, rows, cols] = to.extents().map(|size| size as u32);
    let [plane_stride, row_stride, col_stride] = from.axis_strides().map(|stride| stride as u64);
    let squares = rows.div_ceil(SIDE).saturating_mul(cols.div_ceil(SIDE)).saturating_mul(planes);
    let (grid, pitch) = (Grid::new([squares], [THREADS]), to.strides()[1] as u64);
    let arguments = (&bits(from)?, &bits(to)?, rows, cols, row_stride, col_stride, plane_stride, pitch);
    // SAFETY: both are live views of this shape, nobody else holds the workspace, and each square has its block.
    unsafe { stream.device().kernel::<repack<Bits>>()?.on(stream).launch_unchecked(grid, arguments) }
}
