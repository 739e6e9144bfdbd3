//! Loads, stores and atomics. Each names its address space, which rustc cannot infer.

use core::ops::Add;

use crate::element::Element;

/// A byte address in the block's shared memory.
#[derive(Clone, Copy)]
pub struct SharedAddr(pub u32);

impl Add<u32> for SharedAddr {
    type Output = Self;

    #[inline(always)]
    fn add(self, bytes: u32) -> Self {
        Self(self.0 + bytes)
    }
}

/// One load instruction for each element size. It is from global memory if it is predicated on a condition.
macro_rules! load {
    (@one $size:literal $bits:literal, $width:ident $value:ident, $from:ident if $condition:ident) => {
        asm!(
            concat!("{{ .reg .pred p; setp.ne.u32 p, {1}, 0; mov.", $bits, " {0}, 0; @p ld.global", $size, " {0}, [{2}]; }}"),
            out($width) $value,
            in(reg32) u32::from($condition),
            in(reg64) $from,
            options(pure, readonly, nostack),
        )
    };
    (@one $size:literal $bits:literal, $width:ident $value:ident, $op:literal, $class:ident $from:expr, $($option:ident),*) => {
        asm!(concat!($op, $size, " {}, [{}];"), out($width) $value, in($class) $from, options($($option),*))
    };
    ($($source:tt)*) => {
        located! {
            let (narrow, wide): (u32, u64);
            match size_of::<T>() {
                1 => load!(@one ".u8" "b32", reg32 narrow, $($source)*),
                2 => load!(@one ".u16" "b32", reg32 narrow, $($source)*),
                4 => load!(@one ".u32" "b32", reg32 narrow, $($source)*),
                _ => {
                    load!(@one ".u64" "b64", reg64 wide, $($source)*);
                    return T::from_word(wide);
                }
            }
            T::from_word(narrow.into())
        }
    };
}

/// One store instruction for each element size, predicated on a condition.
macro_rules! store {
    ($op:literal, $class:ident, $address:expr, $word:expr, $condition:expr) => {
        located!(match size_of::<T>() {
            1 => store!(@one $op ".u8", $class $address, reg32 $word as u32, $condition),
            2 => store!(@one $op ".u16", $class $address, reg32 $word as u32, $condition),
            4 => store!(@one $op ".u32", $class $address, reg32 $word as u32, $condition),
            _ => store!(@one $op ".u64", $class $address, reg64 $word, $condition),
        })
    };
    (@one $op:literal $size:literal, $class:ident $address:expr, $width:ident $value:expr, $condition:expr) => {
        match $condition {
            None => asm!(concat!($op, $size, " [{}], {};"), in($class) $address, in($width) $value, options(nostack)),
            Some(condition) => asm_if!(condition, concat!($op, $size, " [{}], {};"), in($class) $address, in($width) $value),
        }
    };
}

instructions! {
    /// The start of the block's dynamic shared memory, which is 1024-aligned. The builder declares the symbol.
    pub fn shared_base() -> SharedAddr {
        on_device! {
            let address;
            asm!("mov.u32 {}, tilewright_shared;", out(reg32) address, options(pure, nomem, nostack));
            SharedAddr(address)
        }
    }

    /// `prefetch.global.L2`. It never faults, and does not change what any load returns.
    pub fn prefetch_to_l2(address: u64) {
        located!(asm!("prefetch.global.L2 [{}];", in(reg64) address, options(nostack)))
    }

    /// `ld.global`.
    pub unsafe fn load_global<T: Element>(from: *const T) -> T {
        load!("ld.global", reg64 from, pure, readonly, nostack)
    }

    /// `ld.global` if `condition` holds, as a predicated instruction. Otherwise it returns zero bits.
    pub unsafe fn load_global_if<T: Element>(condition: bool, from: *const T) -> T {
        load!(from if condition)
    }

    /// As [`load_global_if`], but it returns `otherwise` with no instruction that would wait for the load.
    pub unsafe fn load_global_or(condition: bool, from: *const i32, otherwise: i32) -> i32 {
        located! {
            let value;
            asm!(
                "{{ .reg .pred p; setp.ne.u32 p, {1}, 0; @p ld.global.u32 {0}, [{2}]; }}",
                inout(reg32) otherwise => value,
                in(reg32) u32::from(condition),
                in(reg64) from,
                options(readonly, nostack),
            );
            value
        }
    }

    /// `ld.global` of 32 bits if `is_word`, and otherwise of 16, as predicated instructions.
    pub unsafe fn load_global_word_or_half(is_word: bool, from: u64) -> u32 {
        located! {
            let bits;
            asm!(
                "{{ .reg .pred p; setp.ne.u32 p, {1}, 0; @p ld.global.u32 {0}, [{2}]; @!p ld.global.u16 {0}, [{2}]; }}",
                out(reg32) bits,
                in(reg32) u32::from(is_word),
                in(reg64) from,
                options(readonly, nostack),
            );
            bits
        }
    }

    /// `st.global`.
    pub unsafe fn store_global<T: Element>(to: *mut T, value: T) {
        store!("st.global", reg64, to, value.to_word(), None)
    }

    /// `st.global` if `condition` holds, as a predicated instruction.
    pub unsafe fn store_global_if<T: Element>(condition: bool, to: *mut T, value: T) {
        store!("st.global", reg64, to, value.to_word(), Some(condition))
    }

    /// `ld.shared`.
    pub unsafe fn load_shared<T: Element>(from: SharedAddr) -> T {
        load!("ld.shared", reg32 from.0, readonly, nostack)
    }

    /// `ld.shared.v2.f32`, from an 8-aligned address.
    pub unsafe fn load_shared_pair(from: SharedAddr) -> [f32; 2] {
        located! {
            let (x, y);
            asm!("ld.shared.v2.f32 {{{}, {}}}, [{}];", out(reg32) x, out(reg32) y, in(reg32) from.0, options(readonly, nostack));
            [x, y]
        }
    }

    /// `ld.shared.v4.f32`, from a 16-aligned address.
    pub unsafe fn load_shared_vector(from: SharedAddr) -> [f32; 4] {
        located!(load_vector!("ld.shared.v4.f32", reg32 from.0, readonly, nostack))
    }

    /// `st.shared.v4.f32`, to a 16-aligned address.
    pub unsafe fn store_shared_vector(to: SharedAddr, values: [f32; 4]) {
        located!(store_vector!("st.shared.v4.f32", reg32 to.0, values))
    }

    /// `st.shared`.
    pub unsafe fn store_shared<T: Element>(to: SharedAddr, value: T) {
        store!("st.shared", reg32, to.0, value.to_word(), None)
    }

    /// `st.shared.v2.f32`.
    pub unsafe fn store_shared_pair(to: SharedAddr, [low, high]: [f32; 2]) {
        located!(asm!("st.shared.v2.f32 [{}], {{{}, {}}};", in(reg32) to.0, in(reg32) low, in(reg32) high, options(nostack)))
    }

    /// `stmatrix.x4`: stores four 8x8 matrices of 16-bit values. Lane `8 * m + r` addresses row `r` of matrix `m`.
    pub unsafe fn store_matrices(row: SharedAddr, pairs: [u32; 4]) {
        collective!(store_vector!("stmatrix.sync.aligned.m8n8.x4.shared.b16", reg32 row.0, pairs))
    }

    /// As [`store_matrices`], with each matrix transposed.
    pub unsafe fn store_matrices_transposed(row: SharedAddr, pairs: [u32; 4]) {
        collective!(store_vector!("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16", reg32 row.0, pairs))
    }

    /// `red.relaxed.gpu.global.max.u32` if `condition` holds, as a predicated instruction.
    pub unsafe fn reduce_max_if(condition: bool, at: *mut u32, value: u32) {
        located!(asm_if!(condition, "red.relaxed.gpu.global.max.u32 [{}], {};", in(reg64) at, in(reg32) value))
    }

    /// `atom.acq_rel.gpu.global.add.u32`: returns the value before.
    pub unsafe fn fetch_add(at: *mut u32, value: u32) -> u32 {
        // SAFETY: the caller guarantees that `at` is valid for an atomic access.
        unsafe { fetch_add_if(true, at, value) }
    }

    /// As [`fetch_add`] if `condition` holds, as a predicated instruction. Otherwise it returns 0.
    pub unsafe fn fetch_add_if(condition: bool, at: *mut u32, value: u32) -> u32 {
        located! {
            let mut before = 0;
            asm_if!(condition, "atom.acq_rel.gpu.global.add.u32 {}, [{}], {};", inout(reg32) before, in(reg64) at, in(reg32) value);
            before
        }
    }

    /// `red.relaxed.gpu.global.add.u64` if `condition` holds, as a predicated instruction.
    pub unsafe fn reduce_add_if(condition: bool, at: *mut u64, value: u64) {
        located!(asm_if!(condition, "red.relaxed.gpu.global.add.u64 [{}], {};", in(reg64) at, in(reg64) value))
    }

    /// `atom.relaxed.gpu.global.add.u64`: returns the value before.
    pub unsafe fn fetch_add_relaxed(at: *mut u64, value: u64) -> u64 {
        located! {
            let before;
            asm!(
                "atom.relaxed.gpu.global.add.u64 {}, [{}], {};",
                out(reg64) before,
                in(reg64) at,
                in(reg64) value,
                options(nostack),
            );
            before
        }
    }

    /// `ld.relaxed.gpu.global.u64`.
    pub unsafe fn load_relaxed(from: *const u64) -> u64 {
        located! {
            let value;
            asm!("ld.relaxed.gpu.global.u64 {}, [{}];", out(reg64) value, in(reg64) from, options(nostack));
            value
        }
    }

    /// `st.relaxed.gpu.global.u64`.
    pub unsafe fn store_relaxed(to: *mut u64, value: u64) {
        located!(asm!("st.relaxed.gpu.global.u64 [{}], {};", in(reg64) to, in(reg64) value, options(nostack)))
    }

    /// `ld.acquire.gpu.global.u32`.
    pub unsafe fn load_acquire(from: *const u32) -> u32 {
        located! {
            let value;
            asm!("ld.acquire.gpu.global.u32 {}, [{}];", out(reg32) value, in(reg64) from, options(nostack));
            value
        }
    }

    /// `ld.global.cg.v4.f32`, from a 16-aligned address and past the L1, if `condition` holds. Otherwise it returns
    /// -0.0, which changes no sum.
    pub unsafe fn load_global_vector_if(condition: bool, from: *const [f32; 4]) -> [f32; 4] {
        located! {
            let [mut x, mut y, mut z, mut w] = [-0.0; 4];
            asm_if!(
                condition,
                "ld.global.cg.v4.f32 {{{}, {}, {}, {}}}, [{}];",
                inout(reg32) x, inout(reg32) y, inout(reg32) z, inout(reg32) w,
                in(reg64) from,
                options(readonly)
            );
            [x, y, z, w]
        }
    }

    /// `st.global.cg.v4.f32`, to a 16-aligned address.
    pub unsafe fn store_global_vector(to: *mut [f32; 4], values: [f32; 4]) {
        located!(store_vector!("st.global.cg.v4.f32", reg64 to, values))
    }

    /// As [`store_global_vector`] if `condition` holds, as a predicated instruction.
    pub unsafe fn store_global_vector_if(condition: bool, to: *mut [f32; 4], values: [f32; 4]) {
        located!(store_vector!("st.global.cg.v4.f32", reg64 to, values if condition))
    }
}
