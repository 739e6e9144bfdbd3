//! The names of special registers.

use crate::memory::space::{RESERVED_SHARED, SHARED_BASE};

/// A read-only register such as `%tid.x`. The number is the axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Special {
    Thread(u8),
    BlockSize(u8),
    Block(u8),
    GridSize(u8),
    Cluster(u8),
    ClusterCount(u8),
    BlockInCluster(u8),
    ClusterSize(u8),
    Rank,
    RankCount,
    IsExplicitCluster,
    Lane,
    /// The lanes below this one, this one, and those above it, each if its flag is set.
    LaneMask([bool; 3]),
    Warp,
    WarpCount,
    Sm,
    SmCount,
    Clock,
    ClockHigh,
    DynamicSharedBytes,
    TotalSharedBytes,
    /// This offset in the system's part of shared memory.
    ReservedShared(u32),
    /// A half of the address at which the driver keeps a cooperative launch's grid barrier.
    GridWorkspace {
        is_high: bool,
    },
    /// A register whose value means nothing here, such as a performance counter.
    Zero,
}

impl Special {
    pub fn named(name: &str) -> Option<Self> {
        let name = name.strip_prefix('%')?;
        if let Some((vector, axis)) = name.split_once('.') {
            let axis = ["x", "y", "z"].iter().position(|&known| known == axis)? as u8;
            return Some(match vector {
                "tid" => Self::Thread(axis),
                "ntid" => Self::BlockSize(axis),
                "ctaid" => Self::Block(axis),
                "nctaid" => Self::GridSize(axis),
                "clusterid" => Self::Cluster(axis),
                "nclusterid" => Self::ClusterCount(axis),
                "cluster_ctaid" => Self::BlockInCluster(axis),
                "cluster_nctaid" => Self::ClusterSize(axis),
                _ => return None,
            });
        }
        Some(match name {
            "cluster_ctarank" => Self::Rank,
            "cluster_nctarank" => Self::RankCount,
            "is_explicit_cluster" => Self::IsExplicitCluster,
            "laneid" => Self::Lane,
            "lanemask_lt" => Self::LaneMask([true, false, false]),
            "lanemask_le" => Self::LaneMask([true, true, false]),
            "lanemask_eq" => Self::LaneMask([false, true, false]),
            "lanemask_ge" => Self::LaneMask([false, true, true]),
            "lanemask_gt" => Self::LaneMask([false, false, true]),
            "warpid" => Self::Warp,
            "nwarpid" => Self::WarpCount,
            "smid" => Self::Sm,
            "nsmid" => Self::SmCount,
            "clock" | "clock64" | "globaltimer" | "globaltimer_lo" => Self::Clock,
            "clock_hi" | "globaltimer_hi" => Self::ClockHigh,
            "dynamic_smem_size" => Self::DynamicSharedBytes,
            "total_smem_size" => Self::TotalSharedBytes,
            "gridid" | "current_graph_exec" => Self::Zero,
            "reserved_smem_offset_begin" | "reserved_smem_offset_0" => Self::ReservedShared(RESERVED_SHARED.start),
            // Cooperative groups keep up to 288 bytes here.
            "reserved_smem_offset_1" => Self::ReservedShared(RESERVED_SHARED.end - 288),
            "reserved_smem_offset_end" => Self::ReservedShared(RESERVED_SHARED.end),
            "reserved_smem_offset_cap" => Self::ReservedShared(SHARED_BASE),
            "envreg1" | "envreg2" => Self::GridWorkspace { is_high: name == "envreg1" },
            _ if name.starts_with("envreg") || name.starts_with("pm") => Self::Zero,
            _ => return None,
        })
    }
}
