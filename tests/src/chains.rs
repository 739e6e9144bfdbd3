//! Safe chains, which their build script gives no flag.

use tilewright_dsl::chain::{Band, Panel, Panels, PanelsMut, ROWS, Team};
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

/// D = ReLU(A Bᵀ / 64) Cᵀ, where A and B have a K of `128 * steps`, and B has at most 128 rows.
#[kernel(for E in [f16, e4m3], for O in [f16, f32, e5m2])]
pub fn two_layers<E: Operand, O: Float>(
    mut team: Team,
    steps: u32,
    a: Panels<E>,
    b: Panels<E>,
    c: Panels<E>,
    d: PanelsMut<32, O>,
) {
    let (mut feed_a, mut take_a) = team.ring::<Panel<ROWS, 128, E>, 1>();
    let (mut feed_b, mut take_b) = team.ring::<Panel<128, 128, E>, 1>();
    let (mut feed_c, mut take_c) = team.ring::<Panel<32, 128, E>, 1>();
    let tiles = team.tiles();
    team.split(
        |loader| {
            tiles.for_each(|tile| {
                for step in 0..steps {
                    feed_a.load(loader, a, tile.corner(128 * step));
                    feed_b.load(loader, b, [0, 0, 128 * step]);
                }
                feed_c.load(loader, c, [0, 32 * tile.across(), 0]);
            });
        },
        |member| {
            tiles.for_each(|tile| {
                let mut hidden = Band::zero(member);
                for _ in 0..steps {
                    hidden = member.run(take_a.next(member).times_transposed(take_b.next(member)).onto(hidden));
                }
                let hidden = hidden.map(|sum| math::relu(sum / 64.0)).round();
                member.run(Band::zero(member).plus_transposed(&hidden, take_c.next(member))).store(member, &d, tile);
            });
        },
    );
}
