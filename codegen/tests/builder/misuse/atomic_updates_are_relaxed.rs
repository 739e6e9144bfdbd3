use tilewright_dsl::prelude::*;

#[kernel]
unsafe fn count(total: *mut u32) { // Here.
    use core::sync::atomic::{AtomicU32, Ordering};
    unsafe { AtomicU32::from_ptr(total) }.fetch_add(1, Ordering::AcqRel);
}
