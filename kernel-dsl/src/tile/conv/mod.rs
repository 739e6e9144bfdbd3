//! The engine's parts for a convolution's weight gradient.
//!
//! A tile's rows come in *slots* of 16 channels of x at one filter tap, and its columns are channels of dy. A stage holds
//! a box of dy's pixels, and the *patch* of x that lies under it at any of the tile's taps. Each warp gathers its slots
//! from the patch into registers, so x is loaded once for all taps. A *step* is one instruction deep: 32 bytes of
//! pixels. The host lays the stage out, and the device follows its tables.

mod accumulator;
mod boxes;
mod gather;
mod geometry;
mod loader;
mod parts;
mod portable;
mod transpose;

pub use accumulator::PatchAccumulator;
pub use boxes::{Images, PlainBoxes};
pub use geometry::{Corner, Cuts, Geometry, MOST_SLOTS, MOST_STEPS, Panels, Reading, SLOT_CHANNELS, Tables, Walk};
pub use loader::{Chwn, Innermost, Nhwc, Patches};
pub use parts::{Shares, channel_at};
