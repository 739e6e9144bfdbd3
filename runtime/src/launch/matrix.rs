//! Checks whether TMA can address a matrix, and describes its tensor map.

use tilewright_dsl::chain::WINDOW_ROWS;

use crate::device::{Tensor, TensorMapSpec};
use crate::{DType, Order};

/// TMA takes addresses and strides that are multiples of this.
pub(crate) const ALIGN_BYTES: u64 = 16;
const STRIDE_LIMIT_BYTES: u64 = 1 << 40;
/// The address passed for an empty tensor, which has no memory. Rust allows any aligned, non-null address.
const DANGLING: u64 = 256;

/// The address that a kernel gets for a tensor.
#[inline]
pub(crate) fn address(tensor: &Tensor) -> u64 {
    if tensor.is_empty() { DANGLING } else { tensor.address() }
}

/// Why TMA cannot describe a matrix in some layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    Layout,
    Address,
    Pitch,
    RaggedEnd,
    PlanePitch,
    EightBits,
    Unpadded,
}

impl Obstacle {
    /// The reason, as a clause of a message that has already named the matrix.
    pub fn describe(self, order: Order) -> String {
        let lines = if order == Order::RowMajor { "rows" } else { "columns" };
        match self {
            Self::Layout => format!("its {lines} are not contiguous, or overlap each other"),
            Self::Address => format!("its address is not {ALIGN_BYTES}-byte aligned"),
            Self::Pitch => format!("the stride of its {lines} is not a multiple of {ALIGN_BYTES} bytes below 2^40"),
            Self::RaggedEnd => format!("its {lines} are not a multiple of {ALIGN_BYTES} bytes long"),
            Self::PlanePitch => format!("its batch stride is not a multiple of {ALIGN_BYTES} bytes below 2^40"),
            Self::Unpadded => "tensor cores need its groups transposed, and padded with zeros".to_owned(),
            Self::EightBits => "it holds fp8, which has no TMA store".to_owned(),
        }
    }
}

/// A matrix, or a batch, that TMA can address. A *line* is a contiguous row if row-major, and else a column.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lines {
    dtype: DType,
    address: u64,
    /// The length of a line, and the number of lines. Neither is 0.
    dims: [u64; 2],
    pitch_bytes: u64,
    /// The number of distinct matrices in the batch. `plane_bytes` is the batch stride, if there are several.
    planes: u64,
    plane_bytes: u64,
    span_bytes: u64,
}

impl Lines {
    /// Describes a matrix for TMA loads.
    #[inline]
    pub fn of(matrix: &Tensor, order: Order) -> Result<Self, Obstacle> {
        let (dtype, address) = (matrix.dtype(), matrix.address());
        let (along, across) = if order == Order::RowMajor { (2, 1) } else { (1, 2) };
        let (extents, strides) = (matrix.extents(), matrix.axis_strides());
        let [len, count] = [along, across].map(|axis| extents[axis] as u64);
        let [step, pitch] = [along, across].map(|axis| strides[axis] as u64);
        let size = dtype.bytes() as u64;
        let (planes, plane_bytes) = (matrix.distinct_planes() as u64, (strides[0] as u64).saturating_mul(size));
        if matrix.is_empty() {
            return Ok(Self::placeholder(dtype, ALIGN_BYTES));
        }
        // The stride of an axis of one element means nothing.
        let pitch_bytes =
            if count == 1 { (len * size).next_multiple_of(ALIGN_BYTES) } else { pitch.saturating_mul(size) };
        if (len > 1 && step != 1) || pitch_bytes < len * size {
            Err(Obstacle::Layout)
        } else if !address.is_multiple_of(ALIGN_BYTES) {
            Err(Obstacle::Address)
        } else if !pitch_bytes.is_multiple_of(ALIGN_BYTES) || pitch_bytes >= STRIDE_LIMIT_BYTES {
            Err(Obstacle::Pitch)
        } else if planes > 1 && (!plane_bytes.is_multiple_of(ALIGN_BYTES) || plane_bytes >= STRIDE_LIMIT_BYTES) {
            Err(Obstacle::PlanePitch)
        } else {
            Ok(Self {
                dtype,
                address,
                dims: [len, count],
                pitch_bytes,
                planes,
                plane_bytes,
                span_bytes: matrix.span_bytes(),
            })
        }
    }

    /// Describes a matrix for TMA stores. Lines must be whole 16-byte units, as TMA is not trusted to clip inside one.
    #[inline]
    pub fn of_output(matrix: &Tensor, order: Order) -> Result<Self, Obstacle> {
        if matrix.dtype().is_fp8() {
            return Err(Obstacle::EightBits);
        }
        let lines = Self::of(matrix, order)?;
        let is_whole = matrix.is_empty() || (lines.dims[0] * lines.dtype.bytes() as u64).is_multiple_of(ALIGN_BYTES);
        if is_whole { Ok(lines) } else { Err(Obstacle::RaggedEnd) }
    }

    /// A 1 x 1 stand-in for an empty matrix, which no tensor map can describe. No kernel loads from it.
    pub fn placeholder(dtype: DType, near: u64) -> Self {
        let address = near / ALIGN_BYTES * ALIGN_BYTES;
        Self { dtype, address, dims: [1, 1], pitch_bytes: ALIGN_BYTES, planes: 1, plane_bytes: 0, span_bytes: 0 }
    }

    /// Views one matrix as a batch of overlapping windows of `height` lines, with window i starting at line i. The last
    /// windows reach beyond the matrix, and a kernel reads only those of their lines that lie inside it.
    pub fn windows(self, height: u32) -> Self {
        Self { dims: [self.dims[0], height.into()], planes: self.dims[1], plane_bytes: self.pitch_bytes, ..self }
    }

    /// A map of five dimensions, with which a kernel can clip a box at any line.
    ///
    /// The second axis is a window of `WINDOW_ROWS` lines, the third is the line before which that window ends, and the
    /// fourth is the batch. Index `WINDOW_ROWS` of the fifth takes the window's height off the address, modulo 2^64.
    /// Lowering the map's own address would be simpler, but a GPU faults if that lies outside an allocation.
    pub fn clipping_map(self, box_dims: [u32; 2], swizzle_bytes: u32) -> TensorMapSpec {
        let (plain, height) = (self.map(box_dims, swizzle_bytes), u64::from(WINDOW_ROWS));
        let period = u64::MAX / height + 1;
        TensorMapSpec {
            rank: 5,
            dims: [self.dims[0], height, self.dims[1] + 1, self.planes, height + 1],
            strides_bytes: [
                self.pitch_bytes,
                self.pitch_bytes,
                plain.strides_bytes[1],
                period - self.pitch_bytes % period,
            ],
            ..plain
        }
    }

    /// The tensor map for this box and swizzle. It always has three dimensions, of which the third is the batch.
    #[inline]
    pub fn map(self, [box_len, box_lines]: [u32; 2], swizzle_bytes: u32) -> TensorMapSpec {
        let Self { dtype, address, dims: [len, count], pitch_bytes, planes, plane_bytes, span_bytes } = self;
        let all_bytes = pitch_bytes.saturating_mul(count).min(STRIDE_LIMIT_BYTES - ALIGN_BYTES);
        TensorMapSpec {
            dtype,
            address,
            rank: 3,
            dims: [len, count, planes, 1, 1],
            strides_bytes: [pitch_bytes, if planes > 1 { plane_bytes } else { all_bytes }, 0, 0],
            box_dims: [box_len, box_lines, 1, 1, 1],
            element_strides: [1; 5],
            swizzle_bytes,
            span_bytes,
        }
    }
}
