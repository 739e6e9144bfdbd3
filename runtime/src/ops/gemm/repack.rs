//! Copies into workspace the operands that a variant cannot read in place.

use tilewright_dsl::Kernel;
use tilewright_dsl::tile::is_padded_along_k;
use tilewright_kernels::repack::{SIDE, THREADS, repack};
use tilewright_kernels::transpose::{self, SIDE_BYTES, transpose_bytes, transpose_groups};

use super::Gemm;
use crate::device::{Stream, Tensor};
use crate::error::{Error, Result};
use crate::launch::{ALIGN_BYTES, Call, Grid, Grouping, Lines, Obstacle, Value};
use crate::{Element, GroupAxis, Order};

/// A copy's long rows are aligned to L2 cache lines, so that a TMA load touches as few lines as possible.
pub(super) const CACHE_LINE_BYTES: usize = 128;

/// The blocks of a transposing kernel that an SM holds at once.
const TRANSPOSING_BLOCKS: usize = 8;

/// The copy of an operand into workspace.
#[derive(Clone, Copy, Debug)]
pub(super) struct Repack {
    pub order: Order,
    pub bytes: usize,
    cause: Obstacle,
}

impl Gemm<'_> {
    /// Whether both operands must be copied with each group's K range padded to whole stages.
    pub(super) fn pads_groups(&self) -> bool {
        self.groups.is_some_and(|groups| groups.axis == GroupAxis::K && !groups.is_padded)
            && self.block_scales.is_none()
            && is_padded_along_k(self.a.dtype())
    }

    /// The copy that A (0) or B (1) needs, to be read in `order`.
    pub(super) fn repack(&self, operand: usize, order: Order) -> Option<Repack> {
        let matrix = [self.a, self.b][operand];
        match self.groups.filter(|_| self.pads_groups() && !matrix.is_empty()) {
            Some(groups) => {
                let bytes = measure(matrix, order)[1].saturating_mul(padded_bytes(matrix, &groups));
                Some(Repack { order, bytes, cause: Obstacle::Unpadded })
            }
            None if operand == 1 && self.weights.is_some() => None,
            None => Lines::of(matrix, order).err().map(|cause| Repack { order, bytes: bytes(matrix, order), cause }),
        }
    }
}

impl Repack {
    pub fn describe(self, name: &str) -> String {
        format!("{name} is first copied into {} bytes of workspace, as {}", self.bytes, self.cause.describe(self.order))
    }

    /// Loads the kernel that [`queue`](Self::queue) will need.
    pub fn load(self, matrix: &Tensor) -> Result<()> {
        let device = matrix.device();
        match (self.cause == Obstacle::Unpadded, matrix.dtype().bytes()) {
            (true, 1) => device.function_of::<transpose_groups<u8>>(),
            (true, _) => device.function_of::<transpose_groups<u32>>(),
            _ if is_byte_transpose(&by_lines(matrix, self.order)) => device.function_of::<transpose_bytes>(),
            (_, 1) => device.function_of::<repack<u8>>(),
            (_, 2) => device.function_of::<repack<u16>>(),
            _ => device.function_of::<repack<u32>>(),
        }
        .map(drop)
    }

    /// Queues the copy into `workspace` at `offset_bytes`, and returns its view. A broadcast matrix is copied once.
    pub fn queue(
        self,
        stream: &Stream,
        matrix: &Tensor,
        groups: Option<Grouping<'_>>,
        workspace: &Tensor<u8>,
        offset_bytes: usize,
    ) -> Result<Tensor> {
        let (from, dtype, groups) =
            (by_lines(matrix, self.order), matrix.dtype(), groups.filter(|_| self.cause == Obstacle::Unpadded));
        let [planes, lines, pitch_bytes] = measure(matrix, self.order);
        let pitch = groups.map_or(pitch_bytes, |groups| padded_bytes(matrix, &groups)) / dtype.bytes();
        let shape = [planes, lines, if groups.is_some() { pitch } else { from.extents()[2] }];
        let to = workspace.reinterpret(dtype, shape, [lines * pitch, pitch, 1], offset_bytes)?;
        match (groups, dtype.bytes()) {
            (Some(groups), 1) => launch_padding::<u8>(stream, &from, &to, groups)?,
            (Some(groups), _) => launch_padding::<u32>(stream, &from, &to, groups)?,
            _ if is_byte_transpose(&from) => launch_transpose(stream, &from, &to)?,
            (_, 1) => launch::<u8>(stream, &from, &to)?,
            (_, 2) => launch::<u16>(stream, &from, &to)?,
            _ => launch::<u32>(stream, &from, &to)?,
        }
        Ok(by_lines(&to, self.order))
    }
}

/// An upper bound on the bytes of one K-major line, once each group in it is padded to whole stages.
fn padded_bytes(matrix: &Tensor, groups: &Grouping<'_>) -> usize {
    groups.most_pieces(SIDE_BYTES as usize / matrix.dtype().bytes()) * SIDE_BYTES as usize
}

fn is_byte_transpose(lines: &Tensor) -> bool {
    lines.dtype().bytes() == 1 && lines.steps()[1] == 1
}

/// `matrix` for a row-major `order` and its transpose otherwise, so that the contiguous lines are the rows.
fn by_lines(matrix: &Tensor, order: Order) -> Tensor {
    if order == Order::RowMajor { matrix.clone() } else { matrix.t() }
}

/// The number of distinct matrices in a copy in `order`, the lines in each, and the pitch of a line in bytes.
fn measure(matrix: &Tensor, order: Order) -> [usize; 3] {
    let [_, rows, cols] = matrix.extents();
    let (lines, len) = if order == Order::RowMajor { (rows, cols) } else { (cols, rows) };
    let bytes = len * matrix.dtype().bytes();
    let pitch = bytes.next_multiple_of(if bytes > CACHE_LINE_BYTES { CACHE_LINE_BYTES } else { ALIGN_BYTES as usize });
    [matrix.distinct_planes(), lines, pitch]
}

/// The workspace bytes of a copy in `order`, rounded up to a cache line so that the next copy is aligned.
pub(super) fn bytes(matrix: &Tensor, order: Order) -> usize {
    let bytes = measure(matrix, order).into_iter().fold(1, usize::saturating_mul);
    bytes.checked_next_multiple_of(CACHE_LINE_BYTES).unwrap_or(usize::MAX)
}

fn bits<Bits: Element>(matrix: &Tensor) -> Result<Tensor> {
    matrix.reinterpret(Bits::DTYPE, matrix.shape(), matrix.strides(), 0)
}

fn launch_transpose(stream: &Stream, from: &Tensor, to: &Tensor) -> Result<()> {
    let [planes, cols, rows] = to.extents().map(|size| size as u32);
    let [plane_stride, _, row_stride] = from.axis_strides().map(|stride| stride as u64);
    let squares = rows.div_ceil(SIDE_BYTES).saturating_mul(cols.div_ceil(SIDE_BYTES)).saturating_mul(planes);
    let (grid, pitch) = (Grid::new([squares], [transpose::THREADS]), to.strides()[1] as u64);
    let arguments = (&bits::<u8>(from)?, &bits::<u8>(to)?, rows, cols, row_stride, plane_stride, pitch);
    // SAFETY: `from` and `to` are live views of one shape, `to` is workspace that only this GEMM uses, and the grid has
    // one block for each tile.
    unsafe { stream.device().kernel::<transpose_bytes>()?.on(stream).launch_unchecked(grid, arguments) }
}

fn launch_padding<Bits>(stream: &Stream, from: &Tensor, to: &Tensor, groups: Grouping<'_>) -> Result<()>
where
    transpose_groups<Bits>: Kernel,
    Bits: Element,
{
    let ([_, cols, pitch], [_, col_stride, row_stride]) = (to.extents(), from.axis_strides());
    let (side, device) = (SIDE_BYTES as usize / size_of::<Bits>(), stream.device());
    let squares = pitch / side * cols.div_ceil(side);
    if pitch >= 1 << 31 || squares >= 1 << 30 {
        let what = format!("an operand of {pitch} rows and {cols} columns, once its groups are padded,");
        return Err(Error::TooLarge { what, limit: format!("2^31 rows, and 2^30 tiles of {side}x{side}") });
    }
    let [cols, row_stride, col_stride, pitch] = [cols, row_stride, col_stride, pitch].map(|it| Value::Word(it as u64));
    let values = [Value::Tensor(from), Value::Tensor(to), cols, row_stride, col_stride, pitch];
    let call = Call::grouped::<transpose_groups<Bits>>(&values, groups);
    let blocks = squares.min(TRANSPOSING_BLOCKS * device.description().sm_count as usize) as u32;
    call.launch(stream, &device.function_of::<transpose_groups<Bits>>()?, Grid::new([blocks], [transpose::THREADS]))
}

fn launch<Bits: Element>(stream: &Stream, from: &Tensor, to: &Tensor) -> Result<()>
where
    repack<Bits>: Kernel<Parameters = (*const Bits, *mut Bits, u32, u32, u64, u64, u64, u64)>,
{
    let [planes, rows, cols] = to.extents().map(|size| size as u32);
    let [plane_stride, row_stride, col_stride] = from.axis_strides().map(|stride| stride as u64);
    let squares = rows.div_ceil(SIDE).saturating_mul(cols.div_ceil(SIDE)).saturating_mul(planes);
    let (grid, pitch) = (Grid::new([squares], [THREADS]), to.strides()[1] as u64);
    let arguments = (&bits::<Bits>(from)?, &bits::<Bits>(to)?, rows, cols, row_stride, col_stride, plane_stride, pitch);
    // SAFETY: `from` and `to` are live views of one shape, `to` is workspace that only this GEMM uses, and the grid has
    // one block for each tile.
    unsafe { stream.device().kernel::<repack<Bits>>()?.on(stream).launch_unchecked(grid, arguments) }
}
