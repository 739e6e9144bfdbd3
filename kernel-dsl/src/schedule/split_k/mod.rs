//! Split-K, applied to the tiles of the last, partial wave (a form of stream-K).
//!
//! `partition.rs` assigns the K-splits of a tile to different clusters. `fix_up.rs` merges their partial sums through
//! global memory. If all tiles fit one wave, `in_cluster.rs` can merge them through distributed shared memory instead.

pub mod fix_up;
pub mod in_cluster;
pub mod partition;
