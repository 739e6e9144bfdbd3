//! A chain kernel's outputs.

use core::hint::select_unpredictable;
use core::marker::PhantomData;

use super::band::Band;
use super::schedule::TeamTile;
use super::team::Member;
use crate::element::Float;
use crate::instruction::warp::{self, lane};
use crate::instruction::{hint, memory, vector};
use crate::narrow_float::bf16;
use crate::packed::{Packed, Plain};
use crate::parameter::{Kind, Parameter, Reader};

/// A row-major output, or a batch of them, that is stored in tiles of `ROWS` by `COLS`. Its rows are 16-byte aligned,
/// and have a multiple of 8 columns.
///
/// A kernel's first `PanelsMut` sets its tiles, and so its grid. Any other has as many rows, and as many tiles across.
pub struct PanelsMut<const COLS: u32, E = bf16>(Packed<PanelsMutLayout>, PhantomData<E>);

/// The fields of a [`PanelsMut`], as the host writes them.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct PanelsMutLayout {
    /// The address of the first element.
    pub address: u64,
    /// The batch stride and the row stride.
    pub strides_bytes: [u64; 2],
    /// The rows and columns of one matrix.
    pub shape: [u32; 2],
}

// SAFETY: every field is made of integers, and the 64-bit ones come first.
unsafe impl Plain for PanelsMutLayout {}

// SAFETY: `read` takes exactly the words that the runtime writes for this `Kind`.
unsafe impl<const COLS: u32, E: Float> Parameter for PanelsMut<COLS, E> {
    const KIND: Kind = Kind::PanelsMut(E::DTYPE, COLS as u16);

    #[inline(always)]
    unsafe fn read(words: &mut Reader<'_>) -> Self {
        Self(Packed::at(words.defer(Self::KIND).first_byte()), PhantomData)
    }
}

impl<const COLS: u32> Band<COLS> {
    /// Rounds this member's rows of `tile` to the output's type, and stores those that lie inside the tile's sequence.
    #[inline(always)]
    #[track_caller]
    pub fn store<E: Float>(&self, member: &Member, output: &PanelsMut<COLS, E>, tile: TeamTile) {
        let (PanelsMutLayout { address, strides_bytes, shape: [rows, cols] }, span) = (output.0.get(), tile.span());
        let lane = hint::opaque(lane());
        let (bytes, is_odd) = (size_of::<E>() as u32, lane % 2 == 1);
        // With 16-bit elements, neighbouring lanes swap halves of 16 columns, so that four lanes fill a sector of memory.
        let own_col = if bytes == 2 { lane % 2 * 8 + lane % 4 / 2 * 4 } else { lane % 4 * 2 };
        let col = tile.across() * COLS + own_col;
        let first = address + u64::from(span.plane) * strides_bytes[0] + u64::from(col) * u64::from(bytes);
        for half in 0..2 {
            let row = tile.row() + member.rows().0[half];
            let room = select_unpredictable((row < span.len) & (span.start + row < rows), cols.saturating_sub(col), 0);
            let to = first + u64::from(span.start + row) * strides_bytes[1];
            for group in 0..COLS / 8 {
                let (pair, is_inside, to) =
                    (2 * group as usize + half, 8 * group < room, to + u64::from(8 * group * bytes));
                // SAFETY: whole warps hold bands. What is stored lies inside the output, in a tile that this block owns.
                unsafe {
                    match bytes {
                        1 => memory::store_global_if(is_inside, to as *mut u16, self.pair::<E>(pair) as u16),
                        4 => vector::store_two_if(
                            is_inside,
                            to,
                            [self.0[2 * pair].to_bits(), self.0[2 * pair + 1].to_bits()],
                        ),
                        _ if group % 2 == 0 => {
                            let (left, right) = (self.pair::<E>(pair), self.pair::<E>(pair + 2));
                            let got = warp::shuffle_xor(select_unpredictable(is_odd, left, right), 1);
                            let words =
                                [select_unpredictable(is_odd, got, left), select_unpredictable(is_odd, right, got)];
                            vector::store_two_if(is_inside, to, words);
                        }
                        _ => {}
                    }
                }
            }
        }
    }
}
