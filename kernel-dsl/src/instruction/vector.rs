//! Loads and stores of several words at once. An address is a multiple of the bytes moved.

use super::SharedAddr;

instructions! {
    /// `ld.global.v2.u32` if `condition` holds, as a predicated instruction. Otherwise it returns zeros.
    pub unsafe fn load_two_if(condition: bool, from: u64) -> [u32; 2] {
        located! {
            let [mut x, mut y] = [0; 2];
            asm!(
                "{{ .reg .pred p; setp.ne.u32 p, {}, 0; @p ld.global.v2.u32 {{{}, {}}}, [{}]; }}",
                in(reg32) u32::from(condition),
                inout(reg32) x,
                inout(reg32) y,
                in(reg64) from,
                options(readonly, nostack),
            );
            [x, y]
        }
    }

    /// `ld.global.v4.u32`.
    pub unsafe fn load_four(from: u64) -> [u32; 4] {
        located! {
            let (x, y, z, w);
            asm!(
                "ld.global.v4.u32 {{{}, {}, {}, {}}}, [{}];",
                out(reg32) x,
                out(reg32) y,
                out(reg32) z,
                out(reg32) w,
                in(reg64) from,
                options(readonly, nostack),
            );
            [x, y, z, w]
        }
    }

    /// `st.global.v2.u32` if `condition` holds, as a predicated instruction.
    pub unsafe fn store_two_if(condition: bool, to: u64, [x, y]: [u32; 2]) {
        located!(asm!(
            "{{ .reg .pred p; setp.ne.u32 p, {}, 0; @p st.global.v2.u32 [{}], {{{}, {}}}; }}",
            in(reg32) u32::from(condition),
            in(reg64) to,
            in(reg32) x,
            in(reg32) y,
            options(nostack),
        ))
    }

    /// `st.global.v4.u32` if `condition` holds, as a predicated instruction.
    pub unsafe fn store_four_if(condition: bool, to: u64, [x, y, z, w]: [u32; 4]) {
        located!(asm!(
            "{{ .reg .pred p; setp.ne.u32 p, {}, 0; @p st.global.v4.u32 [{}], {{{}, {}, {}, {}}}; }}",
            in(reg32) u32::from(condition),
            in(reg64) to,
            in(reg32) x,
            in(reg32) y,
            in(reg32) z,
            in(reg32) w,
            options(nostack),
        ))
    }

    /// `ld.shared.v4.u32`.
    pub unsafe fn load_shared_four(from: SharedAddr) -> [u32; 4] {
        located! {
            let (x, y, z, w);
            asm!(
                "ld.shared.v4.u32 {{{}, {}, {}, {}}}, [{}];",
                out(reg32) x,
                out(reg32) y,
                out(reg32) z,
                out(reg32) w,
                in(reg32) from.0,
                options(readonly, nostack),
            );
            [x, y, z, w]
        }
    }
}
