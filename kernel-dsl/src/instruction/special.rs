//! Special registers.

macro_rules! registers {
    ($($(#[$doc:meta])* $name:ident = $intrinsic:ident;)*) => {
        instructions! {$(
            $(#[$doc])*
            pub fn $name() -> u32 {
                on_device!(core::arch::nvptx::$intrinsic() as u32)
            }
        )*}
    };
}

registers! {
    /// `%tid.x`: this thread's place in its block.
    thread_idx_x = _thread_idx_x;
    /// `%tid.y`.
    thread_idx_y = _thread_idx_y;
    /// `%tid.z`.
    thread_idx_z = _thread_idx_z;
    /// `%ctaid.x`: this block's place in the grid.
    block_idx_x = _block_idx_x;
    /// `%ctaid.y`.
    block_idx_y = _block_idx_y;
    /// `%ctaid.z`.
    block_idx_z = _block_idx_z;
    /// `%ntid.x`: the threads of a block.
    block_dim_x = _block_dim_x;
    /// `%ntid.y`.
    block_dim_y = _block_dim_y;
    /// `%ntid.z`.
    block_dim_z = _block_dim_z;
    /// `%nctaid.x`: the blocks of the grid.
    grid_dim_x = _grid_dim_x;
    /// `%nctaid.y`.
    grid_dim_y = _grid_dim_y;
    /// `%nctaid.z`.
    grid_dim_z = _grid_dim_z;
}

/// Whether the kernel is being compiled for `sm_90a`.
#[inline(always)]
pub const fn is_hopper() -> bool {
    cfg!(target_feature = "sm_90a")
}

/// Whether the kernel is being compiled for Hopper or later.
#[inline(always)]
pub(crate) const fn has_tma() -> bool {
    cfg!(target_feature = "sm_90")
}

/// Whether the kernel is being compiled for a GPU with fp8 conversions.
#[inline(always)]
pub const fn has_fp8() -> bool {
    cfg!(target_feature = "sm_89")
}
