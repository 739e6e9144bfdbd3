//! Tensor maps: the descriptors that TMA copies go through.

use std::str::FromStr;

use crate::memory::word;

const MAGIC: [u8; 4] = *b"TWtm";
pub(crate) const MAX_RANK: usize = 5;

/// The type of a tensor's elements. Use [`U8`](Self::U8) for fp8.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum ElementType {
    U8,
    U16,
    U32,
    I32,
    U64,
    I64,
    F16,
    F32,
    F64,
    Bf16,
    F32Ftz,
    Tf32,
    Tf32Ftz,
    /// Two 4-bit values to a byte: the driver's `16U4_ALIGN8B`.
    U4,
    /// As `U4` in global memory. In shared memory, 16 values are followed by 8 unused bytes: `16U4_ALIGN16B`.
    U4Padded,
    /// 6-bit values. In shared memory, 16 of them are followed by 4 unused bytes: `16U6_ALIGN16B`.
    U6Padded,
}

impl ElementType {
    const ALL: [Self; 16] = {
        use ElementType::*;
        [U8, U16, U32, I32, U64, I64, F16, F32, F64, Bf16, F32Ftz, Tf32, Tf32Ftz, U4, U4Padded, U6Padded]
    };

    pub(crate) fn bits(self) -> u32 {
        match self {
            Self::U4 | Self::U4Padded => 4,
            Self::U6Padded => 6,
            Self::U8 => 8,
            Self::U16 | Self::F16 | Self::Bf16 => 16,
            Self::U64 | Self::I64 | Self::F64 => 64,
            _ => 32,
        }
    }

    pub(crate) fn is_padded(self) -> bool {
        matches!(self, Self::U4Padded | Self::U6Padded)
    }

    /// The bytes that a row of `count` elements takes in shared memory.
    pub(crate) fn shared_bytes(self, count: u32) -> u32 {
        if self.is_padded() { count } else { count * self.bits() / 8 }
    }

    fn is_float(self) -> bool {
        (Self::F16 as u8..=Self::Tf32Ftz as u8).contains(&(self as u8))
    }
}

/// Parses a variant's name in any case, such as `bf16`.
impl FromStr for ElementType {
    type Err = TensorMapError;

    fn from_str(name: &str) -> Result<Self, TensorMapError> {
        let names = Self::ALL.map(|element| format!("{element:?}").to_lowercase());
        let index = names.iter().position(|known| known.eq_ignore_ascii_case(name));
        let reason = || format!("`{name}` is not an element type; use one of {}", names.join(", "));
        index.map(|index| Self::ALL[index]).ok_or_else(|| TensorMapError { reason: reason() })
    }
}

/// How 16-byte chunks are permuted in shared memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Swizzle {
    /// Not at all.
    #[default]
    None,
    /// Within rows of 32 bytes.
    Bytes32,
    /// Within rows of 64 bytes.
    Bytes64,
    /// Within rows of 128 bytes.
    Bytes128,
}

impl Swizzle {
    pub(crate) const ALL: [Self; 4] = [Self::None, Self::Bytes32, Self::Bytes64, Self::Bytes128];

    /// The swizzle within rows of 32, 64 or 128 bytes. Zero gives none.
    pub fn of_bytes(bytes: u32) -> Result<Self, TensorMapError> {
        let index = [0, 32, 64, 128].iter().position(|&known| known == bytes);
        let reason = || format!("the swizzle is {bytes}; it must be 0, 32, 64 or 128");
        index.map(|index| Self::ALL[index]).ok_or_else(|| TensorMapError { reason: reason() })
    }

    pub(crate) fn width(self) -> u32 {
        16 << self as u32
    }

    /// The pattern acts on the shared-memory address itself, not on an offset within the tile.
    #[inline]
    pub(crate) fn apply(self, address: u32) -> u32 {
        address ^ (((address >> 7) & (self.width() / 16 - 1)) << 4)
    }
}

/// What a load gives for elements outside the tensor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OobFill {
    /// Zeros.
    #[default]
    Zero,
    /// NaN; for float types only.
    Nan,
}

/// A tensor map that the driver would refuse.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("illegal tensor map: {reason}")]
#[non_exhaustive]
pub struct TensorMapError {
    /// The limit that was broken.
    pub reason: String,
}

/// Returns early with a [`TensorMapError`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $($reason:tt)*) => {
        if !$condition {
            return Err(TensorMapError { reason: format!($($reason)*) });
        }
    };
}

/// The arguments of `cuTensorMapEncodeTiled` or `cuTensorMapEncodeIm2col`. Dimension 0 is the contiguous one.
///
/// ```
/// use tilewright_sim::{ElementType, Swizzle, TensorMap};
///
/// // 100 rows of 256 bf16, read in boxes of 64 rows by 64 columns.
/// let map = TensorMap::new(ElementType::Bf16, 0x1000, &[256, 100], &[512], &[64, 64]);
/// assert!(map.swizzle(Swizzle::Bytes128).encode().is_ok());
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorMap {
    element: ElementType,
    address: u64,
    dims: Vec<u64>,
    strides: Vec<u64>,
    box_dims: Vec<u32>,
    element_strides: Vec<u32>,
    swizzle: Swizzle,
    oob_fill: OobFill,
    corners: Option<Vec<[i32; 2]>>,
}

impl TensorMap {
    /// A map of the tensor at `address`. `dims` and `box_dims` count elements; `strides` are in bytes and start at
    /// dimension 1, so there is one fewer of them.
    pub fn new(element: ElementType, address: u64, dims: &[u64], strides: &[u64], box_dims: &[u32]) -> Self {
        Self {
            element,
            address,
            dims: dims.to_vec(),
            strides: strides.to_vec(),
            box_dims: box_dims.to_vec(),
            element_strides: vec![1; dims.len()],
            swizzle: Swizzle::None,
            oob_fill: OobFill::Zero,
            corners: None,
        }
    }

    /// An im2col map, whose dimensions are the channels, one to three spatial ones, and the images.
    ///
    /// `corners` has the lower and the upper corner of the bounding box along each spatial dimension. A copy moves
    /// `channels` channels of each of `pixels` pixels.
    pub fn im2col(
        element: ElementType,
        address: u64,
        dims: &[u64],
        strides: &[u64],
        corners: &[[i32; 2]],
        channels: u32,
        pixels: u32,
    ) -> Self {
        let box_dims = [&[channels][..], &vec![1; corners.len()], &[pixels]].concat();
        Self { corners: Some(corners.to_vec()), ..Self::new(element, address, dims, strides, &box_dims) }
    }

    /// Takes every n-th element of the box along each dimension. The entry for dimension 0 is ignored.
    #[must_use]
    pub fn element_strides(self, element_strides: &[u32]) -> Self {
        Self { element_strides: element_strides.to_vec(), ..self }
    }

    /// Sets the layout of a box in shared memory.
    #[must_use]
    pub fn swizzle(self, swizzle: Swizzle) -> Self {
        Self { swizzle, ..self }
    }

    /// Sets what is loaded outside the tensor.
    #[must_use]
    pub fn oob_fill(self, oob_fill: OobFill) -> Self {
        Self { oob_fill, ..self }
    }

    /// Checks the driver's limits and returns the bytes to hand to a kernel. Only the simulator can read them.
    pub fn encode(&self) -> Result<[u8; 128], TensorMapError> {
        let rank = self.dims.len();
        require!((1..=MAX_RANK).contains(&rank), "the rank is {rank}; it must be 1 to {MAX_RANK}");
        if let Some(count) = self.corners.as_ref().map(Vec::len) {
            let is_legal = rank >= 3 && count == rank - 2;
            require!(is_legal, "im2col takes rank 3 to 5 and two fewer pairs of corners, not {rank} and {count}");
        }
        let given = [self.strides.len(), self.box_dims.len(), self.element_strides.len()];
        let wanted = [rank - 1, rank, rank];
        require!(given == wanted, "rank {rank} takes {wanted:?} strides, box sizes and element strides, not {given:?}");
        let Self { element, address, swizzle, oob_fill, .. } = *self;
        let mut fields = MapFields { element, rank, address, swizzle, oob_fill, ..MapFields::BLANK };
        if let Some(corners) = &self.corners {
            fields.corners.insert([[0; 2]; MAX_RANK])[1..rank - 1].copy_from_slice(corners);
        }
        fields.dims[..rank].copy_from_slice(&self.dims);
        fields.strides[1..rank].copy_from_slice(&self.strides);
        fields.box_dims[..rank].copy_from_slice(&self.box_dims);
        fields.element_strides[..rank].copy_from_slice(&self.element_strides);
        fields.check()?;
        Ok(fields.to_bytes())
    }
}

/// A tensor map as the TMA unit sees it. `strides[0]` is unused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct MapFields {
    pub element: ElementType,
    pub rank: usize,
    pub address: u64,
    pub dims: [u64; MAX_RANK],
    pub strides: [u64; MAX_RANK],
    pub box_dims: [u32; MAX_RANK],
    pub element_strides: [u32; MAX_RANK],
    pub swizzle: Swizzle,
    pub oob_fill: OobFill,
    /// An im2col map's corners, by dimension. Its `box_dims` are the channels, then ones, then the pixels.
    pub corners: Option<[[i32; 2]; MAX_RANK]>,
}

impl MapFields {
    /// The map that zeroed memory encodes, because the hardware stores each size minus one.
    pub const BLANK: Self = Self {
        element: ElementType::U8,
        rank: 1,
        address: 0,
        dims: [1; MAX_RANK],
        strides: [0; MAX_RANK],
        box_dims: [1; MAX_RANK],
        element_strides: [1; MAX_RANK],
        swizzle: Swizzle::None,
        oob_fill: OobFill::Zero,
        corners: None,
    };

    /// The spatial dimensions of an im2col map share 16 bits for a corner, and for a copy's offsets.
    pub fn corner_bits(&self) -> u32 {
        16 / (self.rank as u32 - 2)
    }

    /// The first and the last coordinate that an im2col copy visits along a spatial dimension.
    pub fn bounding_box(&self, axis: usize) -> [i64; 2] {
        let [lower, upper] = self.corners.map_or([0; 2], |corners| corners[axis]);
        [lower.into(), self.dims[axis] as i64 - 1 + i64::from(upper)]
    }

    fn check_corners(&self, corners: &[[i32; 2]; MAX_RANK]) -> Result<(), TensorMapError> {
        let limit = 1 << (self.corner_bits() - 1);
        for (axis, pair) in corners.iter().enumerate().take(self.rank - 1).skip(1) {
            let fits = pair.iter().all(|corner| (-limit..limit).contains(corner));
            require!(fits, "dimension {axis} has corners {pair:?}; they must be -{limit} to {}", limit - 1);
            let [first, last] = self.bounding_box(axis);
            require!(first <= last, "the corners {pair:?} leave no pixels along dimension {axis}");
        }
        Ok(())
    }

    /// Checks the limits that the driver puts on a tensor map.
    pub fn check(&self) -> Result<(), TensorMapError> {
        require!(self.address.is_multiple_of(16), "the address {:#x} is not a multiple of 16", self.address);
        for axis in 0..self.rank {
            let (dim, stride) = (self.dims[axis], self.strides[axis]);
            let (size, step) = (self.box_dims[axis], self.element_strides[axis]);
            require!((1..=1 << 32).contains(&dim), "dimension {axis} is {dim}; it must be 1 to 2^32");
            let is_legal = stride.is_multiple_of(16) && stride < 1 << 40;
            require!(is_legal, "dimension {axis} has stride {stride}; it must be a multiple of 16 below 2^40");
            let limit = if self.corners.is_some() && axis == self.rank - 1 { 1024 } else { 256 };
            require!((1..=limit).contains(&size), "the box is {size} along dimension {axis}; it must be 1 to {limit}");
            require!((1..=8).contains(&step), "dimension {axis} has element stride {step}; it must be 1 to 8");
        }
        let (len, box_len) = (self.dims[0], self.box_dims[0]);
        require!(
            self.element != ElementType::U4 || len.is_multiple_of(2),
            "dimension 0 has {len} 4-bit values, an odd number"
        );
        if self.element.is_padded() {
            let is_whole = len.is_multiple_of(128) && box_len == 128;
            require!(
                is_whole,
                "a padded type needs a dimension 0 in multiples of 128 and a box of 128, not {len} and {box_len}"
            );
            let is_aligned = self.strides.iter().chain([&self.address]).all(|bytes| bytes.is_multiple_of(32));
            require!(is_aligned, "a padded type needs its address and strides in multiples of 32");
        }
        let (row_bytes, width) = (self.element.shared_bytes(box_len), self.swizzle.width());
        require!(row_bytes.is_multiple_of(16), "a row of the box is {row_bytes} bytes, which is not a multiple of 16");
        let fits = self.swizzle == Swizzle::None || row_bytes <= width;
        require!(fits, "a row of the box is {row_bytes} bytes, wider than the {width}-byte swizzle");
        let can_fill = self.oob_fill != OobFill::Nan || self.element.is_float();
        require!(can_fill, "NaN fill needs a float type, not {:?}", self.element);
        self.corners.as_ref().map_or(Ok(()), |corners| self.check_corners(corners))
    }

    /// A 16-byte header, 22 bytes for each dimension, and a flag for im2col. Sizes too large to be legal saturate.
    pub fn to_bytes(self) -> [u8; 128] {
        let mut bytes = [0; 128];
        bytes[..8].copy_from_slice(&self.address.to_le_bytes());
        bytes[8..12].copy_from_slice(&MAGIC);
        bytes[12..16].copy_from_slice(&[self.element as u8, self.rank as u8, self.swizzle as u8, self.oob_fill as u8]);
        for (axis, record) in bytes[16..].chunks_exact_mut(22).enumerate() {
            record[..8].copy_from_slice(&self.dims[axis].to_le_bytes());
            record[8..14].copy_from_slice(&self.strides[axis].min((1 << 48) - 1).to_le_bytes()[..6]);
            let [lower, upper] = self.corners.map_or([0; 2], |corners| corners[axis].map(|corner| corner as u16));
            let [size, step] = [self.box_dims[axis], self.element_strides[axis]].map(|size| size.min(0xFFFF) as u16);
            record[14..].copy_from_slice([size, step, lower, upper].map(u16::to_le_bytes).as_flattened());
        }
        bytes[126] = self.corners.is_some().into();
        bytes
    }

    /// The inverse of [`to_bytes`](Self::to_bytes); `None` if these bytes never were a map.
    pub fn from_bytes(bytes: &[u8; 128]) -> Option<Self> {
        let number = |at: usize, len: usize| word(&bytes[at..at + len]);
        let column =
            |offset, len| -> [u64; MAX_RANK] { std::array::from_fn(|axis| number(16 + 22 * axis + offset, len)) };
        let rank = usize::from(bytes[13]);
        let (is_im2col, [lower, upper]) = (bytes[126] == 1, [column(18, 2), column(20, 2)]);
        let corners = std::array::from_fn(|axis| [lower[axis], upper[axis]].map(|bits| (bits as i16).into()));
        (bytes[8..12] == MAGIC && (if is_im2col { 3 } else { 1 }..=MAX_RANK).contains(&rank)).then_some(Self {
            element: *ElementType::ALL.get(usize::from(bytes[12]))?,
            rank,
            address: number(0, 8),
            dims: column(0, 8),
            strides: column(8, 6),
            box_dims: column(14, 2).map(|size| size as u32),
            element_strides: column(16, 2).map(|step| step as u32),
            swizzle: *Swizzle::ALL.get(usize::from(bytes[14]))?,
            oob_fill: *[OobFill::Zero, OobFill::Nan].get(usize::from(bytes[15]))?,
            corners: is_im2col.then_some(corners),
        })
    }
}
