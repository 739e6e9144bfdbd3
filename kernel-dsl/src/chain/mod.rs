//! Level 2 for chains of products, in which one's sums are the next one's A: attention, for example.
//!
//! A [`Team`] splits into a [`Loader`], which copies [`Panel`]s of `bf16` matrices into rings of shared memory, and
//! [`Member`]s, which each hold a [`Band`] of 64 rows of every product. The same source compiles for `sm_90a` and for
//! `sm_80`, as the builder's `arch` says.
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
