//! What a `strip_epilogue:` clause expands to: it runs the author's closure on each strip that a warp holds.

use crate::instruction::mma;
use crate::parameter::{Access, Extent, Kind, Parameters, Reader};
use crate::region::{Strip, Values};
use crate::store::claim::Claim;
use crate::tensor::fragments::Fragments;
use crate::tensor::tiling::Tiling;

/// A strip epilogue's arguments, of which the first is the GEMM's D.
pub struct Arguments<P>(P);

// SAFETY: it reads exactly the words of `P`.
unsafe impl<P: Parameters> Parameters for Arguments<P> {
    const KINDS: &'static [Kind] = {
        assert!(
            matches!(
                P::KINDS[0],
                Kind::Tensor(
                    _,
                    Extent::Matrix
                        | Extent::HalfWide
                        | Extent::DoubleWide
                        | Extent::PerRow
                        | Extent::PerColumn
                        | Extent::Table,
                    Access::Write
                )
            ),
            "a strip epilogue's first argument is the GEMM's D: a `MatrixMut`, `HalfWideMut`, `DoubleWideMut`, `PerRowMut`, `PerColumnMut` or `TableMut`"
        );
        let mut index = 0;
        while index < P::KINDS.len() {
            assert!(
                matches!(
                    P::KINDS[index].given(),
                    Kind::Scalar(_)
                        | Kind::Flag
                        | Kind::Data(_)
                        | Kind::Tensor(..)
                        | Kind::PerRow(_)
                        | Kind::PerColumn(_)
                ),
                "a strip epilogue takes numbers, structs, and the tensors that a `Tile` takes"
            );
            index += 1;
        }
        P::KINDS
    };

    #[inline(always)]
    unsafe fn read(words: &mut Reader<'_>) -> Self {
        words.in_region = 1;
        // SAFETY: the caller's contract covers the words.
        Self(unsafe { P::read(words) })
    }
}

/// Calls `body` on each strip of `sums` that lies inside the product.
///
/// Only a family's macro may call it, because that also tells the host which strip to check the arguments against.
#[inline(always)]
pub fn finish<T: Tiling, P: Parameters, const COLS: usize>(
    arguments: &Arguments<P>,
    tile: Claim<'_, T>,
    sums: Fragments<T>,
    body: impl Fn(Strip<COLS>, Values<Strip<COLS>>, P),
) {
    let across = const {
        assert!(
            (T::LAYOUT.warp_cols() as usize).is_multiple_of(COLS),
            "a `Strip`'s width must divide the columns that a warp holds: the tile's on sm_90a, and half of them on sm_80"
        );
        T::LAYOUT.warp_cols() / COLS as u32
    };
    const { assert!(T::LAYOUT.band_rows().is_multiple_of(mma::ROWS) && !T::LAYOUT.is_transposed()) };
    for number in 0..T::LAYOUT.bands() * across {
        let top = sums.origin.row + number / across * T::LAYOUT.band_rows();
        let left = sums.origin.col + number % across * COLS as u32;
        // The branch also keeps ptxas from working on several strips at once, which would run out of registers.
        if (top < sums.shape[0]) & (left < sums.shape[1]) {
            let values = &sums.values.as_ref()[number as usize * COLS / 2..];
            // SAFETY: the whole warp holds the claim. Strips do not overlap, so each may have a copy of the outputs.
            unsafe {
                let own = core::ptr::read(&arguments.0);
                Strip::enter(
                    [tile.plane(), top, left],
                    sums.shape,
                    tile.row_end().is_some(),
                    values,
                    #[inline(always)]
                    |strip, values| body(strip, values, own),
                );
            }
        }
    }
    tile.duty.done();
}
