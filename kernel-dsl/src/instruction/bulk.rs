//! The tensor memory accelerator (TMA): asynchronous copies of boxes of a tensor.

use super::SharedAddr;

/// The generic address of a tensor map. Coordinates go innermost first.
#[derive(Clone, Copy)]
pub struct TensorMap(pub u64);

instructions! {
    /// `prefetch.tensormap`.
    pub unsafe fn prefetch(map: TensorMap) {
        located!(asm!("prefetch.tensormap [{}];", in(reg64) map.0, options(nostack)))
    }

    /// `cp.async.bulk.tensor`: copies a box into shared memory, and counts its bytes on `barrier`.
    pub unsafe fn load(to: SharedAddr, map: TensorMap, at: [u32; 3], barrier: SharedAddr) {
        located!(asm!(
            "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [{}], [{}, {{{}, {}, {}}}], [{}];",
            in(reg32) to.0,
            in(reg64) map.0,
            in(reg32) at[0],
            in(reg32) at[1],
            in(reg32) at[2],
            in(reg32) barrier.0,
            options(nostack),
        ))
    }

    /// As [`load`], for a CTA pair on `sm_100a`: `barrier` is an address in the cluster's window, in either block.
    pub unsafe fn load_in_pair(to: SharedAddr, map: TensorMap, at: [u32; 3], barrier: SharedAddr) {
        located!(asm!(
            "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.cta_group::2 \
             [{}], [{}, {{{}, {}, {}}}], [{}];",
            in(reg32) to.0,
            in(reg64) map.0,
            in(reg32) at[0],
            in(reg32) at[1],
            in(reg32) at[2],
            in(reg32) barrier.0,
            options(nostack),
        ))
    }

    /// `cp.async.bulk`: as [`load`], for contiguous bytes. Their count and both addresses are multiples of 16.
    pub unsafe fn load_bytes(to: SharedAddr, from: *const u8, bytes: u32, barrier: SharedAddr) {
        located!(asm!(
            "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [{}], [{}], {}, [{}];",
            in(reg32) to.0,
            in(reg64) from,
            in(reg32) bytes,
            in(reg32) barrier.0,
            options(nostack),
        ))
    }

    /// `cp.async.bulk.prefetch.L2`: prefetches contiguous bytes. Their count and address are multiples of 16.
    pub unsafe fn prefetch_bytes(from: *const u8, bytes: u32) {
        located!(asm!("cp.async.bulk.prefetch.L2.global [{}], {};", in(reg64) from, in(reg32) bytes, options(nostack)))
    }

    /// As [`prefetch_bytes`], as a predicated instruction.
    pub unsafe fn prefetch_bytes_if(condition: bool, from: u64, bytes: u32) {
        located!(asm_if!(condition, "cp.async.bulk.prefetch.L2.global [{}], {};", in(reg64) from, in(reg32) bytes))
    }

    /// As [`load`], from a tensor of rank 4.
    pub unsafe fn load_4d(to: SharedAddr, map: TensorMap, at: [u32; 4], barrier: SharedAddr) {
        located!(asm!(
            "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes \
             [{}], [{}, {{{}, {}, {}, {}}}], [{}];",
            in(reg32) to.0,
            in(reg64) map.0,
            in(reg32) at[0],
            in(reg32) at[1],
            in(reg32) at[2],
            in(reg32) at[3],
            in(reg32) barrier.0,
            options(nostack),
        ))
    }

    /// As [`load`], from a tensor of rank 5.
    pub unsafe fn load_5d(to: SharedAddr, map: TensorMap, at: [u32; 5], barrier: SharedAddr) {
        located!(asm!(
            "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes \
             [{}], [{}, {{{}, {}, {}, {}, {}}}], [{}];",
            in(reg32) to.0,
            in(reg64) map.0,
            in(reg32) at[0],
            in(reg32) at[1],
            in(reg32) at[2],
            in(reg32) at[3],
            in(reg32) at[4],
            in(reg32) barrier.0,
            options(nostack),
        ))
    }

    /// As [`load`], multicast to the same address and barrier in each block whose bit is set in `blocks`.
    pub unsafe fn load_multicast(to: SharedAddr, map: TensorMap, at: [u32; 3], barrier: SharedAddr, blocks: u16) {
        located!(asm!(
            "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster \
             [{}], [{}, {{{}, {}, {}}}], [{}], {};",
            in(reg32) to.0,
            in(reg64) map.0,
            in(reg32) at[0],
            in(reg32) at[1],
            in(reg32) at[2],
            in(reg32) barrier.0,
            in(reg16) blocks,
            options(nostack),
        ))
    }

    /// `cp.async.bulk.tensor`: copies a box out of shared memory. What falls outside the tensor is dropped.
    pub unsafe fn store(map: TensorMap, at: [u32; 3], from: SharedAddr) {
        located!(asm!(
            "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [{}, {{{}, {}, {}}}], [{}];",
            in(reg64) map.0,
            in(reg32) at[0],
            in(reg32) at[1],
            in(reg32) at[2],
            in(reg32) from.0,
            options(nostack),
        ))
    }

    /// `cp.reduce.async.bulk.tensor`: as [`store`], but it adds the box to the tensor. It flushes `f32` subnormals.
    pub unsafe fn add(map: TensorMap, at: [u32; 3], from: SharedAddr) {
        located!(asm!(
            "cp.reduce.async.bulk.tensor.3d.global.shared::cta.add.bulk_group [{}, {{{}, {}, {}}}], [{}];",
            in(reg64) map.0,
            in(reg32) at[0],
            in(reg32) at[1],
            in(reg32) at[2],
            in(reg32) from.0,
            options(nostack),
        ))
    }

    /// `cp.async.bulk.commit_group`: groups this thread's TMA stores since its last commit.
    pub fn commit() {
        located!(asm!("cp.async.bulk.commit_group;", options(nostack)))
    }

    /// `cp.async.bulk.wait_group.read`: waits until at most `PENDING` of this thread's groups still read their source.
    pub fn wait_read<const PENDING: u32>() {
        located!(asm!("cp.async.bulk.wait_group.read {};", const PENDING, options(nostack)))
    }

    /// `cp.async.bulk.wait_group`: waits until at most `PENDING` of this thread's groups are incomplete.
    pub fn wait<const PENDING: u32>() {
        located!(asm!("cp.async.bulk.wait_group {};", const PENDING, options(nostack)))
    }
}
