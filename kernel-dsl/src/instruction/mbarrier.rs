//! Barriers in shared memory that count arrivals and bytes.

use super::SharedAddr;

/// The size and alignment of an mbarrier.
pub const BYTES: u32 = 8;

instructions! {
    /// `mbarrier.init`: each phase ends after `arrivals` arrivals.
    pub unsafe fn init(barrier: SharedAddr, arrivals: u32) {
        located!(asm!("mbarrier.init.shared::cta.b64 [{}], {};", in(reg32) barrier.0, in(reg32) arrivals, options(nostack)))
    }

    /// `fence.mbarrier_init`: followed by a cluster barrier, makes this thread's `init`s visible to the cluster.
    pub fn fence_init() {
        located!(asm!("fence.mbarrier_init.release.cluster;", options(nostack)))
    }

    /// `mbarrier.arrive`.
    pub unsafe fn arrive(barrier: SharedAddr) {
        located!(asm!("mbarrier.arrive.shared::cta.b64 _, [{}];", in(reg32) barrier.0, options(nostack)))
    }

    /// `mbarrier.arrive`, which counts as `count` arrivals.
    pub unsafe fn arrive_for(barrier: SharedAddr, count: u32) {
        located!(asm!("mbarrier.arrive.shared::cta.b64 _, [{}], {};", in(reg32) barrier.0, in(reg32) count, options(nostack)))
    }

    /// `mbarrier.arrive.expect_tx`: arrives, and holds the phase open until copies have brought `bytes` more.
    pub unsafe fn arrive_expecting(barrier: SharedAddr, bytes: u32) {
        located!(asm!(
            "mbarrier.arrive.expect_tx.shared::cta.b64 _, [{}], {};",
            in(reg32) barrier.0,
            in(reg32) bytes,
            options(nostack),
        ))
    }

    /// `mbarrier.arrive` if `condition` holds, as a predicated instruction.
    pub unsafe fn arrive_if(condition: bool, barrier: SharedAddr) {
        located!(asm_if!(condition, "mbarrier.arrive.shared::cta.b64 _, [{}];", in(reg32) barrier.0))
    }

    /// `mbarrier.arrive` on the barrier at the same place in block `rank` of the cluster, if `condition` holds.
    ///
    /// The arrival can overtake this thread's loads from shared memory, unless a fence or a wgmma's wait lies between.
    pub unsafe fn arrive_in_block_if(condition: bool, barrier: SharedAddr, rank: u32) {
        located!(asm!(
            "{{ .reg .pred p; .reg .b32 remote; setp.ne.u32 p, {}, 0; @p mapa.shared::cluster.u32 remote, {}, {};",
            "@p mbarrier.arrive.shared::cluster.b64 _, [remote]; }}",
            in(reg32) u32::from(condition),
            in(reg32) barrier.0,
            in(reg32) rank,
            options(nostack),
        ))
    }

    /// `st.async`: stores `value` at `to` in block `rank` of the cluster, and counts 8 bytes on that block's `barrier`.
    pub unsafe fn send_if(condition: bool, rank: u32, to: SharedAddr, value: u64, barrier: SharedAddr) {
        located!(asm!(
            "{{ .reg .pred p; .reg .b32 to, bar; setp.ne.u32 p, {0}, 0;",
            "@p mapa.shared::cluster.u32 to, {2}, {1}; @p mapa.shared::cluster.u32 bar, {4}, {1};",
            "@p st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b64 [to], {3}, [bar]; }}",
            in(reg32) u32::from(condition),
            in(reg32) rank,
            in(reg32) to.0,
            in(reg64) value,
            in(reg32) barrier.0,
            options(nostack),
        ))
    }


    /// As [`wait`], for a thread that usually has long to wait. Before Hopper it sleeps between polls, which would
    /// otherwise take shared-memory bandwidth from the consumers.
    #[allow(named_asm_labels, reason = "braces scope a PTX label")]
    pub unsafe fn wait_idly(barrier: SharedAddr, parity: u32) {
        if const { super::special::has_tma() } {
            // SAFETY: `wait` has the same contract as this function.
            return unsafe { wait(barrier, parity) };
        }
        located!(asm!(
            "{{ .reg .pred over; AGAIN: mbarrier.test_wait.parity.shared::cta.b64 over, [{}], {}; \
             @!over nanosleep.u32 40; @!over bra AGAIN; }}",
            in(reg32) barrier.0,
            in(reg32) parity,
            options(nostack),
        ))
    }

    /// `mbarrier.try_wait.parity`, in a loop: waits until the phase with this parity (0 or 1) is over. Before
    /// Hopper it is `test_wait`, which never sleeps.
    #[allow(named_asm_labels, reason = "braces scope a PTX label")]
    pub unsafe fn wait(barrier: SharedAddr, parity: u32) {
        if const { !super::special::has_tma() } {
            return located!(asm!(
                "{{ .reg .pred over; AGAIN: mbarrier.test_wait.parity.shared::cta.b64 over, [{}], {}; @!over bra AGAIN; }}",
                in(reg32) barrier.0,
                in(reg32) parity,
                options(nostack),
            ));
        }
        located!(asm!(
            "{{ .reg .pred over; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 over, [{}], {}; @!over bra AGAIN; }}",
            in(reg32) barrier.0,
            in(reg32) parity,
            options(nostack),
        ))
    }
}
