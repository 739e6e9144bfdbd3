//! Split-K, applied to the tiles of the last, partial wave (a form of stream-K).
//!
//! `partition.rs` assigns the K-splits of a tile to different clusters. `fix_up.rs` merges their partial sums.

pub mod fix_up;
pub mod partition;
