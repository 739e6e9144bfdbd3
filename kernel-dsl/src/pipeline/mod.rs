//! Warp specialisation, and the ring of shared-memory stages between the producer and the consumers.
//!
//! `ring.rs`, `roles.rs` and `issue_order.rs` serve both GEMMs and chains. The other files wrap them in
//! the safe types of the tile level.

pub mod block;
pub mod dynamic;
pub mod issue_order;
pub mod last_stage;
pub mod ring;
pub mod roles;
pub mod spare_warps;
pub mod stages;
pub mod tensor_memory;
