//! Level 2 for back-to-back GEMMs, in which one's accumulator is the next one's A operand, as in attention.
//!
//! Kernels are warp-specialised. A [`Team`] (the block) splits into a [`Loader`] (the producer), which copies
//! [`Panel`]s of `f16`, `bf16` or fp8 matrices into shared-memory rings, and [`Member`]s (consumer warpgroups), which each
//! hold a 64-row accumulator, a [`Band`], of every GEMM. The same source compiles for `sm_90a` and for `sm_80`.
//!
//! ```
//! use tilewright_dsl::chain::{Band, Panel, Panels, PanelsMut, ROWS, Team};
//! use tilewright_dsl::prelude::*;
//!
//! /// D = ReLU(A Bᵀ) C, for B and C of 64 x 64.
//! #[kernel]
//! pub fn two_layers(mut team: Team, a: Panels<f16>, b: Panels<f16>, c: Panels<f16>, d: PanelsMut<64, f16>) {
//!     let (mut feed_a, mut take_a) = team.ring::<Panel<ROWS, 64, f16>, 1>();
//!     let (mut feed, mut take) = team.ring::<Panel<64, 64, f16>, 2>();
//!     let tiles = team.tiles();
//!     team.split(
//!         |loader| {
//!             tiles.for_each(|tile| {
//!                 feed_a.load(loader, a, tile.corner(0));
//!                 feed.load(loader, b, [0; 3]);
//!                 feed.load(loader, c, [0; 3]);
//!             });
//!         },
//!         |member| {
//!             tiles.for_each(|tile| {
//!                 let hidden = member.run(take_a.next(member).times_transposed(take.next(member)));
//!                 let hidden = hidden.map(math::relu).round();
//!                 member.run(Band::zero(member).plus(&hidden, take.next(member))).store(member, &d, tile);
//!             });
//!         },
//!     );
//! }
//! ```

mod band;
mod mma_sync;
mod panel;
mod product;
mod ring;
mod rows;
mod run;
mod schedule;
mod store;
mod team;

pub use band::{Band, Rounded};
pub use panel::{AsPanel, Panel, Panels, Values};
pub use product::{Cross, Plus};
pub use ring::{Feed, Held, Payload, Take};
pub use rows::{RowParts, Rows};
pub use run::{Outcome, Product};
pub use schedule::{Sequences, Span, TeamTile, TeamTiles};
pub use store::PanelsMut;
pub use team::{Loader, Member, ROWS, Team, rows_on};
// What the runtime needs besides.
#[doc(hidden)]
pub use {
    panel::{BOX_ROWS, LINE_BYTES, WINDOW_ROWS},
    schedule::{SequencesLayout, TeamSchedule},
    store::PanelsMutLayout,
};
