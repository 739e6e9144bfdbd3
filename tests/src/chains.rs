//! A safe chain, which its build script gives no flag.

use tilewright_dsl::chain::{Panel, Panels, ROWS, Team};
use tilewright_dsl::prelude::*;

/// Each of a member's threads writes the sum of its upper row of A Bᵀ, for B of 64 x 64.
#[kernel]
pub fn row_sums(mut team: Team, a: Panels, b: Panels, mut sums: DisjointSlice<f32>) {
    let (mut feed_a, mut take_a) = team.ring::<Panel<ROWS, 64>, 1>();
    let (mut feed_b, mut take_b) = team.ring::<Panel<64, 64>, 1>();
    team.split(
        |loader| {
            feed_a.load(loader, a, [0; 3]);
            feed_b.load(loader, b, [0; 3]);
        },
        |member| {
            let band = member.run(take_a.next(member).times_transposed(take_b.next(member)));
            band.fold_rows(|a, b| a + b).zip(member.rows(), |sum, row| {
                if let Some(place) = sums.get_mut(thread::index_1d()).filter(|_| row % 16 < 8) {
                    *place = sum;
                }
            });
        },
    );
}
