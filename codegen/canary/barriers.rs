//! Collectives between two branches on one condition, which tempts the compiler to copy them into each arm.
#![feature(stdarch_nvptx)]

use tilewright_dsl::instruction::{SharedAddr, memory, wgmma};
use tilewright_dsl::{kernel, thread};

macro_rules! between_branches {
    ($($name:ident: $collective:expr;)*) => {$(
        #[kernel]
        unsafe fn $name(values: *mut u32) {
            let first = thread::thread_idx_x() == 0;
            unsafe {
                if first {
                    values.write(1);
                }
                $collective;
                if first {
                    values.add(1).write(2);
                }
            }
        }
    )*};
}

between_branches! {
    // The note in each of the DSL's wrappers happens to stop jump threading. Only the builder's flag protects this one.
    bare: core::arch::nvptx::_syncthreads();
    block: thread::sync_threads();
    warp: memory::store_matrices(SharedAddr(0), [0; 4]);
    warpgroup: wgmma::wait::<0>();
}
