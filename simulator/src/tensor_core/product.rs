//! The kinds of product of Blackwell's tensor cores, which `tcgen05.mma` and the block-scaled `mma.sync` share.

use super::arithmetic::{Accumulator, Datapath, Generation};
use super::fast_path::{Column, DecodedA};
use super::scales::{ScaleCount, ScaleType, Scales};
use super::{IntegerPath, Line, Register, WARP_ROWS, fp4, fragment};
use crate::numeric::narrow::{CANONICAL_NAN, Format};

/// An instruction's `.kind`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    F16,
    Tf32,
    F8f6f4,
    I8,
    Mxf8f6f4,
    Mxf4,
    Mxf4nvf4,
}

impl Kind {
    pub fn named(modifier: &str) -> Option<Self> {
        Some(match modifier.strip_prefix("kind::")? {
            "f16" => Self::F16,
            "tf32" => Self::Tf32,
            "f8f6f4" => Self::F8f6f4,
            "i8" => Self::I8,
            "mxf8f6f4" => Self::Mxf8f6f4,
            "mxf4" => Self::Mxf4,
            "mxf4nvf4" => Self::Mxf4nvf4,
            _ => return None,
        })
    }

    pub fn is_scaled(self) -> bool {
        matches!(self, Self::Mxf8f6f4 | Self::Mxf4 | Self::Mxf4nvf4)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Product {
    Floats(Datapath),
    Integers(IntegerPath),
    /// Values of up to 8 bits in a byte each, with one ue8m0 scale for a line.
    Mx(Datapath),
    /// e2m1 values, two to a byte.
    Fp4(ScaleType, ScaleCount),
}

/// Sixteen rows of A, ready to be multiplied. An s32 accumulator travels as the bits of an `f32`.
pub(crate) struct Band(Rows);

enum Rows {
    Floats(DecodedA),
    Integers(IntegerPath, [Line; WARP_ROWS]),
    Mx(DecodedA, [Scales; WARP_ROWS]),
    Fp4([fp4::Decoded; WARP_ROWS], (ScaleType, ScaleCount)),
}

impl Product {
    pub fn scaled(kind: Kind, path: Datapath, scale: ScaleType, count: ScaleCount) -> Result<Self, String> {
        match (kind, path.a, path.b) {
            _ if path.accumulator != Accumulator::F32 => {
                Err("a block-scaled product needs an f32 accumulator".to_owned())
            }
            _ if scale == ScaleType::Ue4m3 && count != 4 => Err("ue4m3 scales need blocks of 16".to_owned()),
            (Kind::Mxf8f6f4, a, b) if a.bytes() == 1 && b.bytes() == 1 => Ok(Self::Mx(path)),
            (Kind::Mxf4 | Kind::Mxf4nvf4, Format::E2m1, Format::E2m1) => Ok(Self::Fp4(scale, count)),
            (_, a, b) => Err(format!("this `.kind` cannot multiply {a:?} by {b:?}")),
        }
    }

    /// The values of K in one instruction.
    pub fn depth(self) -> u32 {
        match self {
            Self::Floats(path) | Self::Mx(path) => 32 / path.a.bytes() as u32,
            Self::Integers(_) => 32,
            Self::Fp4(..) => 64,
        }
    }

    pub fn scale_count(self) -> ScaleCount {
        match self {
            Self::Floats(_) | Self::Integers(_) => 0,
            Self::Mx(_) => 1,
            Self::Fp4(_, count) => count,
        }
    }

    pub fn band(self, rows: &[Line; WARP_ROWS], scales: &[Scales; WARP_ROWS], negate: bool) -> Band {
        Band(match self {
            Self::Floats(path) => Rows::Floats(DecodedA::new(path, Generation::Blackwell, rows, negate)),
            Self::Integers(path) => Rows::Integers(path, *rows),
            Self::Mx(path) => Rows::Mx(DecodedA::new(path, Generation::Blackwell, rows, negate), *scales),
            Self::Fp4(ty, count) => {
                let decode = |row: usize| fp4::Decoded::new(&rows[row], scales[row], (ty, count), negate);
                Rows::Fp4(std::array::from_fn(decode), (ty, count))
            }
        })
    }

    /// A block-scaled `mma.sync`, which turns `d` from C into D. `scales` are the rows' and the columns'.
    pub fn run(self, a: &[Register], b: &[Register], scales: (&[Scales; WARP_ROWS], &[Scales; 8]), d: &mut [Register]) {
        let mut columns = fragment::read_accumulators(Accumulator::F32, d);
        self.band(&fragment::a_rows(a), scales.0, false).accumulate(&fragment::b_columns(b), scales.1, &mut columns);
        fragment::write_accumulators(Accumulator::F32, &columns, d);
    }
}

impl Band {
    /// Adds the products with each column of `b` to the same column of `d`.
    pub fn accumulate(&self, b: &[Line; 8], scales: &[Scales; 8], d: &mut [Column; 8]) {
        match &self.0 {
            Rows::Floats(rows) => rows.accumulate(b, d),
            Rows::Integers(path, rows) => {
                for (column, sums) in b.iter().zip(d) {
                    rows.iter().zip(sums).for_each(|(row, c)| *c = f32::from_bits(path.dot(row, column, c.to_bits())));
                }
            }
            Rows::Mx(rows, of_rows) => {
                let exponent = |scales: Scales| ScaleType::Ue8m0.decode(scales[0]).1;
                rows.accumulate_scaled(b, (&of_rows.map(exponent), &scales.map(exponent)), d);
                for (of_column, sums) in scales.iter().zip(d) {
                    let spoilt = of_rows.iter().zip(sums).filter(|(of_row, _)| of_row[0].max(of_column[0]) == u8::MAX);
                    spoilt.for_each(|(_, c)| *c = f32::from_bits(CANONICAL_NAN));
                }
            }
            Rows::Fp4(rows, form) => {
                for ((column, &scales), sums) in b.iter().zip(scales).zip(d) {
                    fp4::accumulate(rows, &fp4::Decoded::new(column, scales, *form, false), sums);
                }
            }
        }
    }
}
