//! The rates of the GEMM cost model that are fitted to timings.

/// Declares the struct, and lists its fields for the fitter.
macro_rules! rates {
    ($($(#[$doc:meta])+ $name:ident,)+) => {
        /// The GEMM cost model's fitted coefficients, none negative. Times are effective ones, in microseconds.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub struct Rates {
            $($(#[$doc])+ pub $name: f64,)+
        }

        impl Rates {
            /// Each rate, with its field's name.
            pub fn fields(&mut self) -> Vec<(&'static str, &mut f64)> {
                vec![$((stringify!($name), &mut self.$name)),+]
            }
        }
    };
}

rates! {
    /// The fixed time of a launch.
    launch,
    /// What a launch adds if its blocks take over half of the SMs. Otherwise PDL sets the next kernel up on the others.
    crowded_launch,
    /// What a cluster adds to a launch.
    cluster_launch,
    /// The tensor cores' time for a stage of 1024 accumulators.
    multiply,
    /// The share that cooperative consumers add to `multiply`, relative to two consumers in ping-pong.
    cooperative_multiply,
    /// As `cooperative_multiply`, for three consumers.
    three_multiply,
    /// As `three_multiply`, with block scales, whose loads three consumers have no registers to start early.
    three_scaled_multiply,
    /// Shared memory's time for a line that wgmma reads.
    shared_line,
    /// What each line of a block's first stage adds to the launch.
    first_line,
    /// What each tile adds to its stages, while the tensor cores drain and start again.
    tile,
    /// The minimum time of a stage.
    issue,
    /// A last wave would be quicker by this share if all the other SMs were idle. It is under 1.
    idle_gain,
    /// The time of each promotion of fp8 accumulators.
    promotion,
    /// As `promotion`, with block scales.
    scaled_promotion,
    /// What 64 columns add to a promotion when no second consumer works meanwhile.
    lone_promotion,
    /// The latency of a load. A stage bears this divided by the number of stages in the ring.
    load_latency,
    /// The time for an SM to receive a 128-byte line.
    line_into_sm,
    /// The share added to `line_into_sm` if the blocks take over half of the SMs, and so both SMs of a TPC.
    crowded_line,
    /// An SM's time to receive a line that another block multicasts, relative to a line that it loads itself.
    multicast_line,
    /// The time for the L2, which all SMs share, to deliver a line.
    line_from_l2,
    /// The percent added to `line_from_l2` per percent of L2 size lacking, as a smaller L2 has fewer slices.
    small_l2_bandwidth,
    /// The percent added to `load_latency` per percent of L2 size lacking.
    small_l2_latency,
    /// The percent added to `contender` per percent of L2 size lacking.
    small_l2_contender,
    /// The percent added to the time of a stored element per percent of L2 size lacking.
    small_l2_store,
    /// The percent added to `line_into_sm` per percent of L2 size lacking.
    small_l2_into_sm,
    /// The share that rows which straddle the L2's lines add to the cost of a line.
    straddled_lines,
    /// The further share added to the cost of a line if rows also straddle the L2's 32-byte sectors.
    straddled_sectors,
    /// The share that each halving of an N-major TMA box adds to the cost of a line.
    narrow_box,
    /// The time that a stage takes for each cluster that reads the same line.
    contender,
    /// The share added to `contender` if rows straddle the L2's lines.
    straddled_contender,
    /// The time that TMA's zero fill of an out-of-bounds line costs its own SM.
    fill_own,
    /// The time that TMA's zero fill of an out-of-bounds line costs every SM.
    fill_all,
    /// A TMA store's time per element, for each block that is storing at the same time.
    store_element,
    /// A TMA or transposed store's time for a column of 64 rows.
    store_column,
    /// The share that rows which straddle sectors add to a stored element.
    straddled_store,
    /// The share that each halving of a TMA store's box adds to a stored element.
    narrow_store,
    /// Without ping-pong, the time of a store between two tiles, relative to the kernel's last store.
    store_between,
    /// As `store_between`, for three consumers, which drift apart and so hide part of each other's stores.
    staggered_store,
    /// The share of a store that holds up the other consumer in ping-pong.
    store_beside,
    /// A staged store's time for an element.
    staged_element,
    /// A staged store's time for 32 columns of a warp.
    staged_columns,
    /// A transposed store's time per element, for each block that is storing at the same time.
    transposed_element,
    /// Split-K: an update of the arrival counter.
    arrival,
    /// Split-K: writing a byte of partial sums.
    partial_write,
    /// Split-K: the round trip to read a split's partial sums.
    partial_trip,
    /// Split-K: reading a byte of partial sums.
    partial_read,
    /// Split-K: the slowdown factor of writing partial sums when a cluster takes several K-splits in turn.
    turn_write,
    /// Split-K: the slowdown factor of the fix-up without ping-pong, when unsplit tiles follow it.
    busy_fix_up,
    /// Split-K in a cluster: what the cluster's launch and its barriers add.
    cluster_fix_up,
    /// Split-K in a cluster: the round trip to read a split's partial sums.
    cluster_trip,
    /// Split-K in a cluster: the time for a byte that a block sends.
    cluster_byte,
    /// Split-K in a cluster: the share that each further block adds to a stage, as all load through one GPC.
    cluster_stage,
    /// The launch of split-K's reduction kernel.
    reduction,
    /// The reduction kernel's time per byte that it reads.
    reduced_byte,
    /// The time that a tile of a grouped GEMM takes to find its group.
    group_seek,
    /// What reading the sizes of groups adds to a launch.
    group_launch,
    /// The share of DRAM's nominal bandwidth that reads reach.
    read_efficiency,
    /// The share that a cluster adds to memory's time, as its blocks wait for each other's loads.
    cluster_memory,
    /// The cost of a byte that is read from DRAM again, relative to its first read.
    reread,
    /// The share that memory's time grows by when blocks in both partitions of the L2 read the same lines.
    shared_read,
}
