//! The lane maps of `ldmatrix` and `stmatrix` (`.m8n8.b16`).
//!
//! `.x1`, `.x2` and `.x4` move that many matrices. Matrix m is register m, and lane `8 * m + r` gives the address of
//! its row r.

use super::Register;

/// Eight rows of eight 16-bit elements, as they lie in shared memory.
pub(crate) type Matrix = [[u8; 16]; 8];

/// The row and byte offset of the element in the low (0) or high (1) half of a lane's register.
pub(crate) fn place(lane: usize, half: usize, transpose: bool) -> (usize, usize) {
    let (quad, along) = (lane / 4, 2 * (lane % 4) + half);
    if transpose { (along, 2 * quad) } else { (quad, 2 * along) }
}

/// The register that `ldmatrix` makes of one matrix.
pub(crate) fn load_matrix(rows: &Matrix, transpose: bool) -> Register {
    std::array::from_fn(|lane| {
        let [(low_row, low), (high_row, high)] = [0, 1].map(|half| place(lane, half, transpose));
        u32::from_le_bytes([rows[low_row][low], rows[low_row][low + 1], rows[high_row][high], rows[high_row][high + 1]])
    })
}

/// The matrix that `stmatrix` makes of one register.
pub(crate) fn store_matrix(register: &Register, transpose: bool) -> Matrix {
    let mut rows = [[0; 16]; 8];
    for (lane, word) in register.iter().enumerate() {
        for (half, element) in word.to_le_bytes().as_chunks::<2>().0.iter().enumerate() {
            let (row, offset) = place(lane, half, transpose);
            rows[row][offset..][..2].copy_from_slice(element);
        }
    }
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each byte reads as its row and offset in hexadecimal.
    fn numbered() -> Matrix {
        std::array::from_fn(|row| std::array::from_fn(|offset| (16 * row + offset) as u8))
    }

    #[test]
    fn a_quad_holds_a_row() {
        assert_eq!(load_matrix(&numbered(), false)[20..24], [0x5352_5150, 0x5756_5554, 0x5B5A_5958, 0x5F5E_5D5C]);
    }

    #[test]
    fn transposed_a_quad_holds_a_column() {
        assert_eq!(load_matrix(&numbered(), true)[20..24], [0x1B1A_0B0A, 0x3B3A_2B2A, 0x5B5A_4B4A, 0x7B7A_6B6A]);
    }

    #[test]
    fn storing_undoes_loading() {
        for transpose in [false, true] {
            assert_eq!(store_matrix(&load_matrix(&numbered(), transpose), transpose), numbered());
        }
    }
}
