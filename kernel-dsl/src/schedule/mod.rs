//! Tile schedulers: which output tile, and which range of K, a block computes next.
//!
//! `persistent.rs` schedules a dense GEMM. It takes the tile order from `raster.rs`, and the K ranges from `split_k/`.
//! `grouped.rs` schedules a grouped GEMM, and `conv.rs` a convolution's weight gradient. `pipeline/dynamic.rs` runs any
//! of these on a warp of its own, and lets clusters draw their tiles.

pub mod conv;
pub mod counter;
pub mod grouped;
pub mod groups;
pub mod longest_first;
pub mod pacing;
pub mod persistent;
pub mod raster;
pub mod split_k;
pub mod work;
