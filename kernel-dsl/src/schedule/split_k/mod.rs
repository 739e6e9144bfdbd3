//! Split-K, applied to the tiles of the last, partial wave (a form of stream-K).
//!
//! `partition.rs` divides a tile's K range into splits, which different clusters compute. `fix_up.rs` merges their
//! partial sums.

pub mod fix_up;
pub mod partition;
