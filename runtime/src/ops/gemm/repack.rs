//! Copies into workspace the operands that a variant cannot read in place.

use tilewright_dsl::tile::is_padded_along_k;
use tilewright_kernels::repack::{copy, transpose};
use tilewright_kernels::transpose::{SIDE_BYTES, THREADS, transpose_groups};

use super::Gemm;
use crate::device::{Stream, Tensor};
use crate::error::{Error, Result};
use crate::launch::{ALIGN_BYTES, AnyKernel, Grid, Grouping, Lines, Obstacle};
use crate::{DType, GroupAxis, Order};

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
            && self.scale_blocks().is_none()
            && is_padded_along_k(self.a.dtype())
    }

    /// The copy that A (0) or B (1) needs, to be read in `order`.
    pub(super) fn repack(&self, operand: usize, order: Order) -> Option<Repack> {
        let matrix = self.stored()[operand];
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
        self.kernel(&by_lines(matrix, self.order)).0.load_all(matrix.device())
    }

    /// The kernel that copies `lines`, and whether it takes their transpose.
    fn kernel(self, lines: &Tensor) -> (&'static AnyKernel, bool) {
        let ([_, between, along], size) = (lines.steps(), lines.dtype().bytes().ilog2() as usize);
        if self.cause == Obstacle::Unpadded {
            (padding_kernels()[size.min(1)], true)
        } else {
            let transposes = (1..along).contains(&between);
            (copying_kernels()[usize::from(transposes)][size], transposes)
        }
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
        let (kernel, transposes) = self.kernel(&from);
        let from = if from.distinct_planes() < from.extents()[0] { from.plane(0)? } else { from };
        let (from, copy) = (bits(&if transposes { from.t() } else { from })?, bits(&to)?);
        match groups {
            Some(groups) => launch_padding(kernel, stream, &from.plane(0)?, &copy.plane(0)?, groups)?,
            None => kernel.run(stream, None, &[(&from).into(), (&copy).into()])?,
        }
        Ok(by_lines(&to, self.order))
    }
}

/// An upper bound on the bytes of one K-major line, once each group in it is padded to whole stages.
fn padded_bytes(matrix: &Tensor, groups: &Grouping<'_>) -> usize {
    groups.most_pieces(SIDE_BYTES as usize / matrix.dtype().bytes()) * SIDE_BYTES as usize
}

/// The kernels that copy, and those that transpose, for elements of 1, 2 and 4 bytes.
pub(crate) fn copying_kernels() -> [[&'static AnyKernel; 3]; 2] {
    [
        [AnyKernel::of::<copy<u8>>(), AnyKernel::of::<copy<u16>>(), AnyKernel::of::<copy<u32>>()],
        [AnyKernel::of::<transpose<u8>>(), AnyKernel::of::<transpose<u16>>(), AnyKernel::of::<transpose<u32>>()],
    ]
}

/// The kernels that transpose and pad groups, for elements of 1 and 4 bytes.
pub(crate) fn padding_kernels() -> [&'static AnyKernel; 2] {
    [AnyKernel::of::<transpose_groups<u8>>(), AnyKernel::of::<transpose_groups<u32>>()]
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

/// The same elements as unsigned integers.
fn bits(matrix: &Tensor) -> Result<Tensor> {
    let dtype = [DType::U8, DType::U16, DType::U32][matrix.dtype().bytes().ilog2() as usize];
    matrix.reinterpret(dtype, matrix.shape(), matrix.strides(), 0)
}

fn launch_padding(kernel: &AnyKernel, stream: &Stream, from: &Tensor, to: &Tensor, groups: Grouping<'_>) -> Result<()> {
    let ([_, cols, pitch], side) = (to.extents(), SIDE_BYTES as usize / to.dtype().bytes());
    let squares = pitch / side * cols.div_ceil(side);
    if pitch >= 1 << 31 || squares >= 1 << 30 {
        let what = format!("an operand of {pitch} rows and {cols} columns, once its groups are padded,");
        return Err(Error::TooLarge { what, limit: format!("2^31 rows, and 2^30 tiles of {side}x{side}") });
    }
    let blocks = squares.min(TRANSPOSING_BLOCKS * stream.device().description().sm_count as usize) as u32;
    kernel.run_grouped(stream, Grid::new([blocks], [THREADS]), &[from.into(), to.into()], groups)
}
