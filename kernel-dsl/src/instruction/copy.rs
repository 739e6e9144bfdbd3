//! Ampere's asynchronous copies from global to shared memory, as a rule 16 aligned bytes to a thread.

use super::SharedAddr;

/// The size and alignment of a copy.
pub const BYTES: u32 = 16;

instructions! {
    /// `cp.async.cg`.
    pub unsafe fn start(to: SharedAddr, from: *const u8) {
        located!(asm!("cp.async.cg.shared.global.L2::128B [{}], [{}], 16;", in(reg32) to.0, in(reg64) from, options(nostack)))
    }

    /// As [`start`] if `condition` holds, as a predicated instruction.
    pub unsafe fn start_if(condition: bool, to: SharedAddr, from: *const u8) {
        located!(asm_if!(condition, "cp.async.cg.shared.global.L2::128B [{}], [{}], 16;", in(reg32) to.0, in(reg64) from))
    }

    /// As [`start`], but it reads only the first `bytes` bytes, and fills the rest of the 16 with zeros.
    pub unsafe fn start_prefix(to: SharedAddr, from: *const u8, bytes: u32) {
        located!(asm!(
            "cp.async.cg.shared.global [{}], [{}], 16, {};",
            in(reg32) to.0,
            in(reg64) from,
            in(reg32) bytes,
            options(nostack),
        ))
    }

    /// As [`start`] if `value` is below `limit`. Otherwise it reads nothing, and writes 16 zeros.
    pub unsafe fn start_if_below(to: SharedAddr, from: *const u8, value: u32, limit: u32) {
        located!(asm!(
            "{{ .reg .pred p; setp.ge.u32 p, {}, {}; cp.async.cg.shared.global [{}], [{}], 16, p; }}",
            in(reg32) value,
            in(reg32) limit,
            in(reg32) to.0,
            in(reg64) from,
            options(nostack),
        ))
    }

    /// `cp.async.mbarrier.arrive.noinc`: arrives on `barrier` once this thread's copies so far have landed.
    pub unsafe fn arrive_when_done(barrier: SharedAddr) {
        located!(asm!("cp.async.mbarrier.arrive.noinc.shared.b64 [{}];", in(reg32) barrier.0, options(nostack)))
    }

    /// `cp.async.mbarrier.arrive`: keeps `barrier`'s phase open until this thread's copies so far have landed. It does
    /// not count as an arrival.
    pub unsafe fn hold_until_done(barrier: SharedAddr) {
        located!(asm!("cp.async.mbarrier.arrive.shared.b64 [{}];", in(reg32) barrier.0, options(nostack)))
    }

    /// `cp.async.ca` of 4 aligned bytes. If `exists` is false, it reads nothing and writes zero.
    pub unsafe fn start_word(to: SharedAddr, from: *const u8, exists: bool) {
        located!(asm!(
            "cp.async.ca.shared.global [{}], [{}], 4, {};",
            in(reg32) to.0,
            in(reg64) from,
            in(reg32) 4 * u32::from(exists),
            options(nostack),
        ))
    }

    /// `cp.async.wait_all`: waits until this thread's copies have landed.
    pub fn wait_all() {
        located!(asm!("cp.async.wait_all;", options(nostack)))
    }
}
