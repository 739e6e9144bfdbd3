//! The rates of the GEMM cost model that are fitted to timings.

/// Declares the struct, and lists its fields for the fitter.
macro_rules! rates {
    ($($(#[$doc:meta])+ $name:ident,)+) => {
        /// Times are in microseconds. They are effective rates, and do not each match the hardware's. None is negative.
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
    /// A launch.
    launch,
    /// What a cluster adds to a launch.
    cluster_launch,
    /// The tensor cores' time for a stage of 1024 accumulators.
    multiply,
    /// The share that two consumers on one tile add to that, beside two in ping-pong.
    cooperative_multiply,
    /// Shared memory's time for a line that wgmma reads.
    shared_line,
    /// What each line of a block's first stage adds to the launch.
    first_line,
    /// What each tile adds to its stages, while the tensor cores drain and start again.
    tile,
    /// The least time of any stage.
    issue,
    /// A last wave would be quicker by this share if all the other SMs were idle. It is under 1.
    idle_gain,
    /// Each promotion of fp8 accumulators.
    promotion,
    /// What 64 columns add to a promotion when no second consumer works meanwhile.
    lone_promotion,
    /// The latency of a load, which the stages of a ring divide.
    load_latency,
    /// A line into an SM.
    line_into_sm,
    /// What a line that another block multicasts costs an SM, beside one that it loads itself.
    multicast_line,
    /// A line out of the L2, which all SMs share.
    line_from_l2,
    /// A smaller L2 has fewer slices. Each percent that it lacks adds so many percent to `line_from_l2`.
    small_l2_bandwidth,
    /// The same for `load_latency`.
    small_l2_latency,
    /// The same for `contender`.
    small_l2_contender,
    /// The same for a stored element.
    small_l2_store,
    /// The same for `line_into_sm`.
    small_l2_into_sm,
    /// The share that rows which straddle the L2's lines add to the cost of a line.
    straddled_lines,
    /// The further share if they straddle its sectors.
    straddled_sectors,
    /// The share that each halving of an N-major TMA box adds to the cost of a line.
    narrow_box,
    /// Each cluster that asks for the same line.
    contender,
    /// The share that straddling adds to a contender.
    straddled_contender,
    /// What TMA's filling in of a line beyond the edge costs its own SM.
    fill_own,
    /// What a line beyond the edge costs every SM.
    fill_all,
    /// A TMA store's time for an element of every block at once.
    store_element,
    /// A TMA or transposed store's time for a column of 64 rows.
    store_column,
    /// The share that rows which straddle sectors add to a stored element.
    straddled_store,
    /// The share that each halving of a TMA store's box adds to a stored element.
    narrow_store,
    /// Without ping-pong, a store between two tiles takes so many times as long as the last one.
    store_between,
    /// The share of a store that holds up the other consumer in ping-pong.
    store_beside,
    /// A staged store's time for an element.
    staged_element,
    /// A staged store's time for 32 columns of a warp.
    staged_columns,
    /// A transposed store's time for an element of every block at once.
    transposed_element,
    /// Split-K: an update of the arrival counter.
    arrival,
    /// Split-K: writing a byte of partial sums.
    part_write,
    /// Split-K: the round trip to read a split's partial sums.
    part_trip,
    /// Split-K: reading a byte of partial sums.
    part_read,
    /// Writing partial sums is so many times slower when a cluster takes several splits in turn.
    turn_write,
    /// Without ping-pong, the split-K fix-up is so many times slower when whole tiles follow.
    busy_fix_up,
    /// The launch of split-K's reduction kernel.
    reduction,
    /// Each byte that the reduction kernel reads.
    reduced_byte,
    /// What finding its group adds to a tile.
    group_seek,
    /// What reading the sizes of groups adds to a launch.
    group_launch,
    /// The share of memory's nominal rate that reading reaches.
    read_efficiency,
    /// The share that a cluster adds to memory's time, as its blocks wait for each other's loads.
    cluster_memory,
    /// What a byte that is read again costs, beside one that is read for the first time.
    reread,
    /// The share that memory's time grows by when blocks in both partitions of the L2 read the same lines.
    shared_read,
}
