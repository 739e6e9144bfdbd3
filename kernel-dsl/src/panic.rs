//! What a panic does on the device.

use core::ffi::CStr;
use core::fmt::{self, Write};
use core::panic::PanicInfo;

use crate::instruction::system;

/// A C string on the stack, cut short if it outgrows it.
struct Message {
    bytes: [u8; 256],
    len: usize,
}

impl Write for Message {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for (slot, byte) in self.bytes[..255].iter_mut().skip(self.len).zip(text.bytes()) {
            *slot = byte;
            self.len += 1;
        }
        Ok(())
    }
}

#[panic_handler]
fn panic(info: &PanicInfo<'_>) -> ! {
    let mut message = Message { bytes: [0; 256], len: 0 };
    let _ = write!(message, "{}", info.message());
    let (file, line) = info.location().map_or((c"", 0), |at| (at.file_as_c_str(), at.line()));
    system::fail(CStr::from_bytes_until_nul(&message.bytes).unwrap_or(c""), file, line)
}
