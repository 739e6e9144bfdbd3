//! Calls into the driver.

use core::ffi::CStr;

instructions! {
    /// `exit`: ends this thread if `condition` holds. ptxas knows that the other threads stay converged.
    ///
    /// # Safety
    ///
    /// No other thread waits for this one. Under PDL, some thread of the block stays.
    pub(crate) unsafe fn exit_if(condition: bool) {
        located!(asm!("{{ .reg .pred p; setp.ne.u32 p, {}, 0; @p exit; }}", in(reg32) u32::from(condition), options(nostack)))
    }

    /// `vprintf`: appends the text to the driver's buffer, which reaches standard output when the host next waits.
    pub fn print(text: &CStr) {
        on_device! {
            unsafe extern "C" {
                fn vprintf(format: *const u8, arguments: *const u8) -> i32;
            }
            let arguments = [text.as_ptr()];
            vprintf(c"%s".as_ptr().cast(), arguments.as_ptr().cast());
        }
    }

    /// `trap`: stops the kernel with no message. Unlike a panic it is no call, and so may stand between wgmmas.
    pub fn trap_if(condition: bool) {
        if condition {
            located!(asm!("trap;", options(nomem, nostack)))
        }
    }

    /// Calls [`fail`] with the caller's line if `condition` holds. Unlike a formatted panic, it needs no local memory.
    pub fn fail_if(condition: bool, message: &CStr) {
        if condition {
            let caller = core::panic::Location::caller();
            super::note::source_line();
            fail(message, caller.file_as_c_str(), caller.line())
        }
    }

    /// `__assertfail`: stops the kernel with a message, which the driver prints and the simulator reports.
    pub fn fail(message: &CStr, file: &CStr, line: u32) -> ! {
        on_device! {
            unsafe extern "C" {
                fn __assertfail(message: *const u8, file: *const u8, line: u32, function: *const u8, char_bytes: usize);
            }
            __assertfail(message.as_ptr().cast(), file.as_ptr().cast(), line, c"kernel".as_ptr().cast(), 1);
            asm!("trap;", options(noreturn, nostack))
        }
    }
}
