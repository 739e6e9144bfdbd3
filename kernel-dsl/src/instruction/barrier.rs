//! Barriers and fences across a block, a cluster and a stream.

#[cfg(target_arch = "nvptx64")]
use super::intrinsic;

instructions! {
    /// `bar.sync 0`: waits for every thread of the block.
    pub unsafe fn sync_block() {
        located!(intrinsic::sync_block(0))
    }

    /// `bar.sync id, threads`: waits until `threads` have reached barrier `id` (1 to 15).
    pub unsafe fn sync_some(id: u32, threads: u32) {
        located!(intrinsic::sync_some(id, threads))
    }

    /// `bar.arrive id, threads`: counts towards barrier `id` without waiting.
    pub unsafe fn arrive_some(id: u32, threads: u32) {
        located!(intrinsic::arrive_some(id, threads))
    }

    /// `barrier.cluster.arrive`, which releases this thread's earlier writes.
    pub unsafe fn cluster_arrive() {
        located!(intrinsic::cluster_arrive())
    }

    /// `barrier.cluster.arrive.relaxed`, which releases nothing but what a fence already has.
    pub unsafe fn cluster_arrive_relaxed() {
        located!(intrinsic::cluster_arrive_relaxed())
    }

    /// `barrier.cluster.wait`: waits until every thread of the cluster has arrived.
    pub unsafe fn cluster_wait() {
        located!(intrinsic::cluster_wait())
    }

    /// `fence.proxy.async`: orders this thread's ordinary accesses to shared memory with those of TMA and wgmma.
    pub fn fence_async_proxy() {
        located!(asm!("fence.proxy.async.shared::cta;", options(nostack)))
    }

    /// `fence.acq_rel.gpu`.
    pub fn fence_device() {
        located!(asm!("fence.acq_rel.gpu;", options(nostack)))
    }

    /// `griddepcontrol.wait`: waits until the stream's previous kernel has ended and its writes are visible.
    pub fn wait_for_previous_kernel() {
        located!(asm!("griddepcontrol.wait;", options(nostack)))
    }

    /// `griddepcontrol.launch_dependents`: lets the stream's next kernel start its set-up.
    ///
    /// # Safety
    ///
    /// The thread has already waited for the stream's previous kernel; [`overlap_neighbours`] says why.
    pub unsafe fn let_next_kernel_start() {
        located!(asm!("griddepcontrol.launch_dependents;", options(nostack)))
    }

    /// Programmatic dependent launch (PDL): waits for the stream's previous kernel, and then lets the next one start.
    /// From Hopper on, a kernel that calls it is launched before the previous one ends. Before Hopper it does nothing.
    ///
    /// The wait comes first. The PTX ISA lets a dependent start once every block has triggered it, and another
    /// library's kernel may read, ahead of its own wait, whatever this kernel does not write. If the trigger came
    /// first, that kernel could read the output of the kernel before this one while it is still being written.
    ///
    /// # Safety
    ///
    /// Every thread calls it, or [`wait_for_previous_kernel`], before it touches global memory.
    #[doc(alias = "PDL")]
    pub unsafe fn overlap_neighbours() {
        if const { super::special::has_tma() } {
            located!(asm!("griddepcontrol.wait; griddepcontrol.launch_dependents;", options(nostack)))
        }
    }

    /// `setmaxnreg.dec`: the warpgroup gives up all but `COUNT` registers a thread.
    pub unsafe fn shrink_registers<const COUNT: u32>() {
        collective!(asm!("setmaxnreg.dec.sync.aligned.u32 {};", const COUNT, options(nostack)))
    }

    /// `setmaxnreg.inc`: the warpgroup waits until it can have `COUNT` registers a thread.
    pub unsafe fn grow_registers<const COUNT: u32>() {
        collective!(asm!("setmaxnreg.inc.sync.aligned.u32 {};", const COUNT, options(nostack)))
    }
}
