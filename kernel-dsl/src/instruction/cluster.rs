//! A block's place in its cluster, and the shared memory of the cluster's other blocks.

use super::SharedAddr;

macro_rules! registers {
    ($($(#[$doc:meta])* $name:ident = $instruction:literal;)*) => {
        instructions! {$(
            $(#[$doc])*
            pub fn $name() -> u32 {
                on_device!({
                    let value;
                    asm!($instruction, out(reg32) value, options(pure, nomem, nostack));
                    value
                })
            }
        )*}
    };
}

registers! {
    /// `%cluster_ctarank`: this block's place in its cluster.
    rank = "mov.u32 {}, %cluster_ctarank;";
    /// `%cluster_nctarank`: the blocks of a cluster, which is 1 in a launch without clusters.
    blocks = "mov.u32 {}, %cluster_nctarank;";
    /// `%clusterid.x`: this cluster's place in the grid.
    index = "mov.u32 {}, %clusterid.x;";
    /// `%nclusterid.x`: the clusters of the grid.
    count = "mov.u32 {}, %nclusterid.x;";
}

instructions! {
    /// `mapa`: the address, in the cluster's window, of the same place in block `rank`.
    pub fn address_in(rank: u32, own: SharedAddr) -> SharedAddr {
        on_device!({
            let address;
            asm!(
                "mapa.shared::cluster.u32 {}, {}, {};",
                out(reg32) address,
                in(reg32) own.0,
                in(reg32) rank,
                options(pure, nomem, nostack),
            );
            SharedAddr(address)
        })
    }

    /// `ld.shared::cluster.v4.f32` if `condition` holds, and `otherwise` four times if not.
    pub unsafe fn load_vector_or(condition: bool, from: SharedAddr, otherwise: f32) -> [f32; 4] {
        located! {
            let [mut a, mut b, mut c, mut d] = [otherwise; 4];
            asm!(
                "{{ .reg .pred p; setp.ne.u32 p, {4}, 0; @p ld.shared::cluster.v4.f32 {{{0}, {1}, {2}, {3}}}, [{5}]; }}",
                inout(reg32) a,
                inout(reg32) b,
                inout(reg32) c,
                inout(reg32) d,
                in(reg32) u32::from(condition),
                in(reg32) from.0,
                options(readonly, nostack),
            );
            [a, b, c, d]
        }
    }

    /// `st.shared::cluster.u32` at the same place in block `rank`.
    pub unsafe fn store_word(rank: u32, to: SharedAddr, value: u32) {
        let to = address_in(rank, to);
        located!(asm!("st.shared::cluster.u32 [{}], {};", in(reg32) to.0, in(reg32) value, options(nostack)))
    }

    /// `mbarrier.arrive.release.cluster` on the barrier at the same place in block `rank`. Unlike an arrival of the
    /// default scope, it cannot overtake this thread's earlier loads and stores.
    pub unsafe fn arrive_releasing(rank: u32, barrier: SharedAddr) {
        let barrier = address_in(rank, barrier);
        located!(asm!(
            "mbarrier.arrive.release.cluster.shared::cluster.b64 _, [{}];",
            in(reg32) barrier.0,
            options(nostack),
        ))
    }

    /// As `mbarrier::wait`, and acquires what other blocks of the cluster have released to the barrier.
    #[allow(named_asm_labels, reason = "braces scope a PTX label")]
    pub unsafe fn wait_acquiring(barrier: SharedAddr, parity: u32) {
        located!(asm!(
            "{{ .reg .pred over; AGAIN: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 over, [{}], {};",
            "@!over bra AGAIN; }}",
            in(reg32) barrier.0,
            in(reg32) parity,
            options(nostack),
        ))
    }
}
