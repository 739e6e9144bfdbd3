//! Printing from a kernel.

use core::ffi::CStr;
use core::fmt::{self, Write};

use crate::instruction::system;

const PIECE_BYTES: usize = 255;

/// Prints from a kernel to the host's standard output, with Rust's formatting. [`println!`](crate::println) says more.
#[macro_export]
macro_rules! print {
    ($($arguments:tt)*) => {
        $crate::print_formatted(::core::format_args!($($arguments)*))
    };
}

/// Prints a line from a kernel to the host's standard output, with Rust's formatting.
///
/// Every thread that reaches it prints, in no fixed order. Up to 255 bytes stay together; a longer text may be
/// interleaved with other threads'. A GPU's output appears when the host next waits for the kernel, and the driver
/// drops what outgrows its buffer. Formatting needs a stack, which a kernel over tiles may not have.
///
/// ```
/// use tilewright_dsl::prelude::*;
///
/// #[kernel]
/// pub fn show(x: &[f32]) {
///     let index = thread::index_1d().get();
///     if index < x.len() {
///         tilewright_dsl::println!("x[{index}] = {:.3}", x[index]);
///     }
/// }
/// ```
#[macro_export]
macro_rules! println {
    () => {
        $crate::print!("\n")
    };
    ($($arguments:tt)*) => {
        $crate::print!("{}\n", ::core::format_args!($($arguments)*))
    };
}

/// Text that has not been passed to `vprintf` yet, with room for its terminating NUL.
struct Pending {
    bytes: [u8; PIECE_BYTES + 1],
    len: usize,
}

impl Pending {
    fn flush(&mut self) {
        self.bytes[self.len] = 0;
        system::print(CStr::from_bytes_until_nul(&self.bytes).unwrap_or(c""));
        self.len = 0;
    }
}

impl Write for Pending {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        // A zero would end the C string early.
        for letter in text.chars().filter(|&letter| letter != '\0') {
            if self.len + letter.len_utf8() > PIECE_BYTES {
                self.flush();
            }
            self.len += letter.encode_utf8(&mut self.bytes[self.len..]).len();
        }
        Ok(())
    }
}

/// What [`print!`] calls.
#[inline]
pub fn print_formatted(arguments: fmt::Arguments<'_>) {
    let mut pending = Pending { bytes: [0; PIECE_BYTES + 1], len: 0 };
    let _ = pending.write_fmt(arguments);
    pending.flush();
}
