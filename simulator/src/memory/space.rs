//! State spaces, and where each lies among generic addresses.

/// Each window spans 2^44 bytes. Allocations lie above them all.
const WINDOW_BITS: u32 = 44;
const SHARED_WINDOW: u64 = 1 << WINDOW_BITS;
const LOCAL_WINDOW: u64 = 2 << WINDOW_BITS;
const PARAM_WINDOW: u64 = 3 << WINDOW_BITS;
pub(crate) const VARIABLE_WINDOW: u64 = 4 << WINDOW_BITS;
pub(crate) const CONSTANT_WINDOW: u64 = 5 << WINDOW_BITS;
pub(crate) const FUNCTION_WINDOW: u64 = 6 << WINDOW_BITS;
/// The distance between the addresses of consecutive functions.
pub(crate) const FUNCTION_BYTES: u64 = 16;

/// Kernel parameters start here in the parameter space. What is below belongs to functions, and is local memory.
pub(crate) const PARAM_BASE: u64 = 1 << 31;
/// As on the hardware, the system keeps the first KiB of shared memory.
pub(crate) const SHARED_BASE: u32 = 1024;
/// The bytes of that KiB which libraries may use. They start as zeros. A gap above them catches a negative index.
pub(crate) const RESERVED_SHARED: std::ops::Range<u32> = 64..416;
/// As on the hardware, a shared address holds its block's rank in the cluster from this bit up.
pub(crate) const RANK_SHIFT: u32 = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Space {
    Generic,
    Global,
    Constant,
    /// The block's own shared memory.
    Shared,
    /// The shared memory of any block of the cluster.
    Cluster,
    Local,
    Param,
}

impl Space {
    /// The offset that turns an address in this space into a generic address.
    pub fn window(self) -> u64 {
        match self {
            Self::Generic | Self::Global | Self::Constant => 0,
            Self::Shared | Self::Cluster => SHARED_WINDOW,
            Self::Local => LOCAL_WINDOW,
            Self::Param => PARAM_WINDOW,
        }
    }

    /// The space that a generic address points into.
    #[inline]
    pub fn of(generic: u64) -> Self {
        match generic >> WINDOW_BITS << WINDOW_BITS {
            SHARED_WINDOW => Self::Cluster,
            LOCAL_WINDOW => Self::Local,
            PARAM_WINDOW => Self::Param,
            CONSTANT_WINDOW => Self::Constant,
            _ => Self::Global,
        }
    }
}

/// An address in the shared memory of the block with `rank` in the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SharedPointer {
    pub rank: usize,
    pub offset: u32,
}

/// A resolved address, which is the same whether the instruction used a generic address or a state space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pointer {
    /// In an allocation, a module variable or the kernel's parameters, by generic address.
    Device(u64),
    Shared(SharedPointer),
    Local(u64),
}

impl Pointer {
    /// One number for an address in global memory, or in the shared memory of a cluster.
    #[inline]
    pub fn flat(self) -> Option<u64> {
        match self {
            Self::Device(address) => Some(address),
            Self::Shared(at) => Some((at.rank as u64) << RANK_SHIFT | u64::from(at.offset)),
            Self::Local(_) => None,
        }
    }
}

/// Whether a generic address is a module variable's.
#[inline]
pub(crate) fn is_variable(generic: u64) -> bool {
    (VARIABLE_WINDOW..FUNCTION_WINDOW).contains(&generic)
}
