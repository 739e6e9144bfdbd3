//! Level 2 for back-to-back GEMMs, in which one's accumulator is the next one's A operand, as in attention.
//!
//! Kernels are warp-specialised. A [`Team`] (the block) splits into a [`Loader`] (the producer), which copies
//! [`Panel`]s of `bf16` matrices into shared-memory rings, and [`Member`]s (consumer warpgroups), which each hold a
//! 64-row accumulator, a [`Band`], of every GEMM. The same source compiles for `sm_90a` and for `sm_80`.
//!
//! ```
//! use tilewright_dsl::chain::{Band, Panel, Panels, ROWS, Team};
//! use tilewright_dsl::prelude::*;
//!
//! /// ReLU(A Bᵀ) C, for B and C of 64 x 64. A block computes `ROWS` rows.
//! ///
//! /// # Safety
//! ///
//! /// `d` has `rows` contiguous rows of 64 values.
//! #[kernel]
//! pub unsafe fn two_layers(mut team: Team, a: Panels, b: Panels, c: Panels, d: *mut bf16, rows: u32) {
//!     let (mut feed_a, mut take_a) = team.ring::<Panel<ROWS, 64>, 1>();
//!     let (mut feed, mut take) = team.ring::<Panel<64, 64>, 2>();
//!     let row = thread::block_idx_x() * ROWS;
//!     team.split(
//!         |loader| {
//!             feed_a.load(loader, a, [0, row, 0]);
//!             feed.load(loader, b, [0; 3]);
//!             feed.load(loader, c, [0; 3]);
//!         },
//!         |member| {
//!             let hidden = member.run(take_a.next(member).times_transposed(take.next(member)));
//!             let hidden = hidden.map(math::relu).round();
//!             let sums = member.run(Band::zero(member).plus(&hidden, take.next(member)));
//!             // SAFETY: these rows are this block's.
//!             unsafe { sums.store(member, d.add(row as usize * 64), 64, rows - row) };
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
mod team;

pub use band::{Band, Rounded};
pub use panel::{AsPanel, Panel, Panels, Values};
pub use product::{Cross, Outcome, Plus, Product};
pub use ring::{Feed, Held, Payload, Take};
pub use rows::{RowParts, Rows};
pub use team::{Loader, Member, ROWS, Team, rows_on};
