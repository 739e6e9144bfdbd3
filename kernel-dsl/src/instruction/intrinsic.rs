//! LLVM's intrinsics for collectives.
//!
//! LLVM copies an `asm!` into both arms of a branch when that saves a test, which splits a barrier in two. It never
//! does so to an intrinsic marked convergent, nor to the block around one.

unsafe extern "unadjusted" {
    #[link_name = "llvm.nvvm.barrier.cta.sync.aligned.all"]
    pub fn sync_block(id: u32);
    #[link_name = "llvm.nvvm.barrier.cta.sync.aligned.count"]
    pub fn sync_some(id: u32, threads: u32);
    #[link_name = "llvm.nvvm.barrier.cta.arrive.aligned.count"]
    pub fn arrive_some(id: u32, threads: u32);
    #[link_name = "llvm.nvvm.barrier.cluster.arrive"]
    pub fn cluster_arrive();
    #[link_name = "llvm.nvvm.barrier.cluster.arrive.relaxed"]
    pub fn cluster_arrive_relaxed();
    #[link_name = "llvm.nvvm.barrier.cluster.wait"]
    pub fn cluster_wait();
    #[link_name = "llvm.nvvm.bar.warp.sync"]
    pub fn sync_warp(mask: u32);
    #[link_name = "llvm.nvvm.shfl.sync.idx.i32"]
    pub fn shuffle_index(mask: u32, value: u32, lane: u32, clamp: u32) -> u32;
    #[link_name = "llvm.nvvm.shfl.sync.bfly.i32"]
    pub fn shuffle_xor(mask: u32, value: u32, lanes: u32, clamp: u32) -> u32;
    #[link_name = "llvm.nvvm.redux.sync.umin"]
    pub fn least(value: u32, mask: u32) -> u32;
    #[link_name = "llvm.nvvm.redux.sync.add"]
    pub fn sum(value: u32, mask: u32) -> u32;
    #[link_name = "llvm.nvvm.wgmma.fence.sync.aligned"]
    pub fn wgmma_fence();
    #[link_name = "llvm.nvvm.wgmma.commit_group.sync.aligned"]
    pub fn wgmma_commit();
    #[link_name = "llvm.nvvm.activemask"]
    fn active_mask() -> u32;
}

/// Protects a collective `asm!` that has no intrinsic, when placed beside it. ptxas drops the unused instruction.
#[inline(always)]
pub fn anchor() {
    // SAFETY: it only reads the mask.
    unsafe { active_mask() };
}
