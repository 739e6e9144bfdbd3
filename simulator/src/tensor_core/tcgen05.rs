//! The layouts of `tcgen05`: the instruction descriptor, an accumulator in tensor memory, and a load's registers.

use super::product::{Kind, Product};
use super::scales::{ScaleCount, ScaleType};
use super::{Accumulator, Datapath, IntegerPath, Line, Term, WARP_ROWS};
use crate::numeric::narrow::Format;
use crate::numeric::types::Type;

/// The shape of a `tcgen05.ld` or `tcgen05.st`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LoadShape {
    /// `.32x32b`
    Rows32,
    /// `.16x64b`
    Bits64,
    /// `.16x128b`
    Bits128,
    /// `.16x256b`
    Bits256,
    /// `.16x32bx2`. The second half of the warp starts `split` columns further on.
    Halves { split: u16 },
}

impl LoadShape {
    /// A thread's registers at `.x1`.
    pub fn registers(self) -> usize {
        match self {
            Self::Bits128 => 2,
            Self::Bits256 => 4,
            _ => 1,
        }
    }

    pub fn lanes(self) -> u32 {
        if self == Self::Rows32 { 32 } else { 16 }
    }

    /// The lane and the column of a thread's register, from the instruction's address. A register is `width` columns wide.
    #[inline]
    pub fn place(self, thread: u32, register: u32, width: u32) -> (u32, u32) {
        let (quad, along) = (thread / 4, thread % 4);
        let (lane, column) = match self {
            Self::Rows32 => (thread, register),
            Self::Bits64 => (quad + along % 2 * 8, 2 * register + along / 2),
            Self::Bits128 => (quad + register % 2 * 8, register / 2 * 4 + along),
            Self::Bits256 => (quad + register / 2 % 2 * 8, register / 4 * 8 + 2 * along + register % 2),
            Self::Halves { split } => return (thread % 16, register * width + thread / 16 * u32::from(split)),
        };
        (lane, column * width)
    }
}

/// Gives each of the 16 packed values of `bits` bits at the start of `chunk` the low bits of a byte.
pub(super) fn unpack(chunk: [u8; 16], bits: u32) -> [u8; 16] {
    let packed = u128::from_le_bytes(chunk);
    std::array::from_fn(|index| (packed >> (bits * index as u32)) as u8 & !(u8::MAX << bits))
}

/// Turns a line as it lies in shared memory into a byte for each value. An e2m1 goes into bits 2 to 5.
pub(crate) fn expand(line: &mut Line, format: Format) {
    if format.bits() < 8 {
        for chunk in line.as_chunks_mut().0 {
            *chunk = unpack(*chunk, format.bits()).map(|value| value << (6 - format.bits()));
        }
    }
}

/// A decoded instruction descriptor. Pairs of values are A's and B's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub product: Product,
    pub m: u32,
    pub n: u32,
    pub negates: bool,
    pub is_mn_major: [bool; 2],
    /// The first byte that the product reads of each cell of scales.
    pub scale_bytes: [u32; 2],
    is_pair: bool,
}

/// Sixteen neighbouring lanes of an accumulator, in one block.
#[derive(Clone, Copy)]
pub(crate) struct LaneBand {
    /// The first lane, from the accumulator's address.
    pub lane: u32,
    /// The first of the block's rows of A.
    pub row: u32,
    /// The first column of B.
    pub column: u32,
}

fn product(kind: Kind, count: ScaleCount, field: impl Fn(u32, u32) -> u32) -> Result<Product, String> {
    use Format::*;
    let formats: &[_] = match kind {
        Kind::I8 if field(4, 2) == 2 && field(8, 2) | field(11, 2) == 0 => {
            let ty = |at| Type::named(if field(at, 1) == 1 { "s8" } else { "u8" }).unwrap_or(Type::U32);
            return Ok(Product::Integers(IntegerPath {
                a: ty(7),
                b: ty(10),
                term: Term::Product,
                satfinite: field(3, 1) == 1,
            }));
        }
        Kind::I8 => &[],
        Kind::F16 => &[Some(F16), Some(Bf16)],
        Kind::Tf32 => &[None, None, Some(Tf32)],
        Kind::F8f6f4 | Kind::Mxf8f6f4 => &[Some(E4m3), Some(E5m2), None, Some(E2m3), Some(E3m2), Some(E2m1)],
        Kind::Mxf4 | Kind::Mxf4nvf4 => &[None, Some(E2m1)],
    };
    let format = |at| formats.get(field(at, 3) as usize).copied().flatten().ok_or("its types do not suit its `.kind`");
    let mut path = Datapath { a: format(7)?, b: format(10)?, accumulator: Accumulator::F32 };
    if kind.is_scaled() {
        return Product::scaled(kind, path, if field(23, 1) == 1 { ScaleType::Ue8m0 } else { ScaleType::Ue4m3 }, count);
    }
    path.accumulator = *[Accumulator::F16, Accumulator::F32].get(field(4, 2) as usize).ok_or("D must be f16 or f32")?;
    path.check().map(|()| Product::Floats(path))
}

impl Shape {
    /// The error says why the hardware has no such instruction.
    pub fn new(descriptor: u32, kind: Kind, count: ScaleCount, is_pair: bool) -> Result<Self, String> {
        let field = |at: u32, bits: u32| descriptor >> at & !(u32::MAX << bits);
        let shape = Self {
            product: product(kind, count, field)?,
            m: field(24, 5) << 4,
            n: field(17, 6) << 3,
            negates: field(13, 1) != field(14, 1),
            is_mn_major: [15, 16].map(|at| field(at, 1) == 1),
            scale_bytes: [29, 4].map(|at| if kind.is_scaled() { field(at, 2) } else { 0 }),
            is_pair,
        };
        let Self { m, n, is_mn_major, .. } = shape;
        let reserved = if kind.is_scaled() { 0x8000_004F } else { 0x2080_0044 };
        let heights: &[u32] = match (is_pair, kind.is_scaled()) {
            (true, _) => &[128, 256],
            (false, true) => &[128],
            (false, false) => &[64, 128],
        };
        let is_coarse = is_mn_major[1] && shape.element_bytes() == 1 || kind == Kind::I8 && (is_pair || n > 32);
        let step = 8 << u32::from(is_pair) << u32::from(is_coarse);
        let is_narrow =
            |side: usize| shape.packed_formats()[side].is_some() || matches!(shape.product, Product::Fp4(..));
        Err(if descriptor & reserved != 0 {
            format!("its bits {:#x} must be 0", descriptor & reserved)
        } else if !heights.contains(&m) {
            format!("M is {m}; it must be one of {heights:?}")
        } else if !(step..=256).contains(&n) || !n.is_multiple_of(step) {
            format!("N is {n}; it must be a multiple of {step}, up to 256")
        } else if (0..2).any(|side| is_mn_major[side] && is_narrow(side)) {
            "values of 4 and 6 bits must be K-major".to_owned()
        } else if shape.scale_bytes.iter().any(|&byte| !(byte as usize).is_multiple_of(count)) {
            format!("its scales start at bytes {:?}, which must be multiples of {count}", shape.scale_bytes)
        } else {
            return Ok(shape);
        })
    }

    /// The bytes that hold one value, or two.
    pub fn element_bytes(&self) -> usize {
        if let Product::Floats(path) = self.product { path.a.bytes() } else { 1 }
    }

    /// The format of A and of B, if every 16 of its values are padded to 16 bytes in shared memory.
    pub fn packed_formats(&self) -> [Option<Format>; 2] {
        let (Product::Floats(path) | Product::Mx(path)) = self.product else { return [None; 2] };
        [path.a, path.b].map(|format| Some(format).filter(|format| format.bits() < 8))
    }

    /// The rows of A that each block holds.
    pub fn block_rows(&self) -> u32 {
        self.m >> u32::from(self.is_pair)
    }

    /// Whether a block's 64 rows take all 128 lanes, with the second half of the columns in the second half of the lanes.
    pub fn is_folded(&self) -> bool {
        self.is_pair && self.m == 128
    }

    /// The columns of tensor memory that the accumulator takes.
    pub fn columns(&self) -> u32 {
        self.n >> u32::from(self.is_folded())
    }

    /// A block's part of the accumulator.
    pub fn bands(&self) -> impl Iterator<Item = LaneBand> + Clone + use<> {
        let (shape, lanes) = (*self, if self.m == 64 { 32 } else { WARP_ROWS });
        (0..128).step_by(lanes).map(move |lane| match () {
            () if shape.is_folded() => LaneBand { lane, row: lane % 64, column: lane / 64 * shape.columns() },
            () if shape.m == 64 => LaneBand { lane, row: lane / 2, column: 0 },
            () => LaneBand { lane, row: lane, column: 0 },
        })
    }
}
