//! The lane maps of `ldmatrix` and `stmatrix`.
//!
//! Each lane gives the address of one row of 16 bytes, and every eight rows fill one register.

use super::Register;
use super::tcgen05::unpack;

/// The rows of one instruction, as they lie in shared memory.
pub(crate) type Rows = [[u8; 16]; 32];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MatrixShape {
    /// `.m8n8.b16`
    Plain,
    /// `.m8n8.trans.b16`
    Transposed,
    /// `.m16n16.trans.b8`, whose matrices have 16 rows and two registers.
    Bytes16x16,
    /// `.m16n8.trans.b8`
    Bytes16x8,
    /// `.m8n16.b8x16`, whose rows have 16 packed values of this many bits. Each becomes the low bits of a byte.
    Packed { bits: u32 },
}

impl MatrixShape {
    /// The row and the offset in it of one byte of a lane's register.
    #[inline]
    pub fn place(self, register: usize, lane: usize, byte: usize) -> (usize, usize) {
        let (first, quad, along) = (8 * register, lane / 4, lane % 4);
        match self {
            Self::Plain | Self::Packed { .. } => (first + quad, 4 * along + byte),
            Self::Transposed => (first + 2 * along + byte / 2, 2 * quad + byte % 2),
            Self::Bytes16x16 => (register / 2 * 16 + 4 * along + byte, quad + register % 2 * 8),
            Self::Bytes16x8 => (first + 2 * along + byte % 2, quad + byte / 2 * 8),
        }
    }

    /// One of the registers that `ldmatrix` makes.
    pub fn load(self, rows: &Rows, register: usize) -> Register {
        let gather = |shape: Self, rows: &Rows| {
            std::array::from_fn(|lane| {
                u32::from_le_bytes(
                    [0, 1, 2, 3].map(|byte| shape.place(register, lane, byte)).map(|(row, at)| rows[row][at]),
                )
            })
        };
        match self {
            Self::Plain => gather(Self::Plain, rows),
            Self::Packed { bits } => gather(Self::Plain, &rows.map(|row| unpack(row, bits))),
            _ => gather(self, rows),
        }
    }

    /// The rows that `stmatrix` makes of `registers`.
    pub fn store(self, registers: &[Register]) -> Rows {
        let mut rows = [[0; 16]; 32];
        for (index, register) in registers.iter().enumerate() {
            for (lane, word) in register.iter().enumerate() {
                for (byte, value) in word.to_le_bytes().into_iter().enumerate() {
                    let (row, offset) = self.place(index, lane, byte);
                    rows[row][offset] = value;
                }
            }
        }
        rows
    }
}

#[cfg(test)]
mod tests {
    use super::{MatrixShape::*, *};

    /// Each byte of the first 16 rows reads as its row and offset in hexadecimal.
    fn numbered() -> Rows {
        std::array::from_fn(|row| std::array::from_fn(|offset| (16 * row + offset) as u8))
    }

    #[test]
    fn a_quad_holds_a_row() {
        assert_eq!(Plain.load(&numbered(), 0)[20..24], [0x5352_5150, 0x5756_5554, 0x5B5A_5958, 0x5F5E_5D5C]);
    }

    #[test]
    fn transposed_a_quad_holds_a_column() {
        assert_eq!(Transposed.load(&numbered(), 0)[20..24], [0x1B1A_0B0A, 0x3B3A_2B2A, 0x5B5A_4B4A, 0x7B7A_6B6A]);
        assert_eq!(Bytes16x16.load(&numbered(), 1)[20..22], [0x3D2D_1D0D, 0x7D6D_5D4D]);
    }

    #[test]
    fn storing_undoes_loading() {
        for shape in [Plain, Transposed, Bytes16x16, Bytes16x8] {
            assert_eq!(shape.store(&[0, 1, 2, 3].map(|register| shape.load(&numbered(), register))), numbered());
        }
    }
}
