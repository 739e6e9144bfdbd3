//! Loads and stores of several words at once. An address is a multiple of the bytes moved.

use super::SharedAddr;

instructions! {
    /// `ld.global.v2.u32` if `condition` holds, as a predicated instruction. Otherwise it returns zeros.
    pub unsafe fn load_two_if(condition: bool, from: u64) -> [u32; 2] {
        located! {
            let [mut x, mut y] = [0; 2];
            asm_if!(
                condition,
                "ld.global.v2.u32 {{{}, {}}}, [{}];",
                inout(reg32) x, inout(reg32) y,
                in(reg64) from,
                options(readonly)
            );
            [x, y]
        }
    }

    /// `ld.global.v4.u32`.
    pub unsafe fn load_four(from: u64) -> [u32; 4] {
        located!(load_vector!("ld.global.v4.u32", reg64 from, readonly, nostack))
    }

    /// `ld.global.v4.u32` if `condition` holds, as a predicated instruction. Otherwise it returns zeros.
    pub unsafe fn load_four_if(condition: bool, from: u64) -> [u32; 4] {
        located! {
            let [mut x, mut y, mut z, mut w] = [0; 4];
            asm_if!(
                condition,
                "ld.global.v4.u32 {{{}, {}, {}, {}}}, [{}];",
                inout(reg32) x, inout(reg32) y, inout(reg32) z, inout(reg32) w,
                in(reg64) from,
                options(readonly)
            );
            [x, y, z, w]
        }
    }

    /// `st.global.v2.u32` if `condition` holds, as a predicated instruction.
    pub unsafe fn store_two_if(condition: bool, to: u64, [x, y]: [u32; 2]) {
        located!(asm_if!(condition, "st.global.v2.u32 [{}], {{{}, {}}};", in(reg64) to, in(reg32) x, in(reg32) y))
    }

    /// `st.global.v4.u32` if `condition` holds, as a predicated instruction.
    pub unsafe fn store_four_if(condition: bool, to: u64, words: [u32; 4]) {
        located!(store_vector!("st.global.v4.u32", reg64 to, words if condition))
    }

    /// `ld.shared.v4.u32`.
    pub unsafe fn load_shared_four(from: SharedAddr) -> [u32; 4] {
        located!(load_vector!("ld.shared.v4.u32", reg32 from.0, readonly, nostack))
    }
}
