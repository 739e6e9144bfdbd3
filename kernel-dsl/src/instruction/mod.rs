//! Level 3: one thin wrapper per PTX instruction.
//!
//! This is the only place with `asm!` or LLVM intrinsics. On the host the wrappers type-check, and panic if called.
//!
//! # Safety
//!
//! An `unsafe` wrapper asks for exactly what the PTX ISA asks of its instruction: valid, aligned addresses, no data
//! race, and for a collective, that every thread of its warp, warpgroup or block executes it.
#![allow(clippy::missing_safety_doc, reason = "the module states the one contract")]
#![cfg_attr(not(target_arch = "nvptx64"), allow(unused))]

/// Declares wrappers. They must inline, and they pass their caller's line on to [`note::source_line`].
macro_rules! instructions {
    ($($item:item)*) => {$(
        #[inline(always)]
        #[track_caller]
        $item
    )*};
}

#[cfg(target_arch = "nvptx64")]
macro_rules! on_device {
    ($($body:tt)*) => {{
        #[allow(unused_imports)]
        use core::arch::asm;
        #[allow(unused_unsafe)]
        // SAFETY: a safe wrapper's instruction has no preconditions, and an unsafe one hands them to its caller.
        unsafe { $($body)* }
    }};
}

#[cfg(not(target_arch = "nvptx64"))]
macro_rules! on_device {
    ($($body:tt)*) => {
        $crate::instruction::not_on_host()
    };
}

/// The body of a wrapper that a report may have to point at.
macro_rules! located {
    ($($body:tt)*) => {{
        $crate::instruction::note::source_line();
        on_device!($($body)*)
    }};
}

/// The body of a wrapper for a collective that has no intrinsic.
macro_rules! collective {
    ($($body:tt)*) => {
        located! {
            $crate::instruction::intrinsic::anchor();
            $($body)*
        }
    };
}

/// Declares wrappers for arithmetic, whose inputs and result have one 32-bit type. `$out` is `out` or `lateout`.
macro_rules! operations {
    ($type:ty, $out:ident; $($(#[$doc:meta])* $vis:vis fn $name:ident($($input:ident),*) = $template:literal;)*) => {
        instructions! {$(
            $(#[$doc])*
            $vis fn $name($($input: $type),*) -> $type {
                on_device! {
                    let result;
                    asm!($template, $out(reg32) result, $(in(reg32) $input,)* options(pure, nomem, nostack));
                    result
                }
            }
        )*}
    };
}

/// As `asm!`, for one instruction that is predicated on a condition.
macro_rules! asm_if {
    ($condition:expr, $instruction:expr, $($operands:tt)*) => {
        asm!(
            concat!("{{ .reg .pred p; setp.ne.u32 p, {}, 0; @p ", $instruction, " }}"),
            in(reg32) <u32 as From<bool>>::from($condition),
            $($operands)*,
            options(nostack),
        )
    };
}

/// An instruction that loads four registers from an address, and returns them.
macro_rules! load_vector {
    ($op:literal, $class:ident $from:expr, $($option:ident),*) => {{
        let (x, y, z, w);
        asm!(
            concat!($op, " {{{}, {}, {}, {}}}, [{}];"),
            out(reg32) x, out(reg32) y, out(reg32) z, out(reg32) w,
            in($class) $from,
            options($($option),*),
        );
        [x, y, z, w]
    }};
}

/// An instruction that stores an array of four registers to an address, perhaps predicated on a condition.
macro_rules! store_vector {
    ($op:literal, $class:ident $to:expr, $values:ident) => {
        asm!(
            concat!($op, " [{}], {{{}, {}, {}, {}}};"),
            in($class) $to,
            in(reg32) $values[0], in(reg32) $values[1], in(reg32) $values[2], in(reg32) $values[3],
            options(nostack),
        )
    };
    ($op:literal, $class:ident $to:expr, $values:ident if $condition:expr) => {
        asm_if!(
            $condition,
            concat!($op, " [{}], {{{}, {}, {}, {}}};"),
            in($class) $to,
            in(reg32) $values[0], in(reg32) $values[1], in(reg32) $values[2], in(reg32) $values[3]
        )
    };
}

pub mod atomic;
pub mod barrier;
pub mod bulk;
pub mod cluster;
pub mod convert;
pub mod copy;
pub mod float;
pub mod hint;
#[cfg(target_arch = "nvptx64")]
mod intrinsic;
pub mod mbarrier;
pub mod memory;
pub mod mma;
pub(crate) mod note;
pub mod pair;
pub mod special;
pub mod system;
pub mod tcgen05;
pub mod vector;
pub mod warp;
pub mod wgmma;

pub use memory::SharedAddr;

#[cfg(not(target_arch = "nvptx64"))]
#[track_caller]
fn not_on_host<T>() -> T {
    panic!("device code was called on the host: launch the kernel on a `tilewright::Device` instead")
}
