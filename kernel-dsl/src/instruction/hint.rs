//! Ways to steer the two compilers, LLVM and ptxas. None changes a result.

instructions! {
    /// Returns `value`, hidden from LLVM. What is computed from it is then not hoisted out of a loop, where it would
    /// hold a register throughout.
    pub fn opaque(mut value: u32) -> u32 {
        on_device! {
            asm!("// tilewright.pin {}", inout(reg32) value, options(nomem, nostack));
            value
        }
    }

    /// As [`opaque`], for 64 bits.
    pub fn opaque_wide(mut value: u64) -> u64 {
        on_device! {
            asm!("// tilewright.pin {}", inout(reg64) value, options(nomem, nostack));
            value
        }
    }

    /// Returns `address`. LLVM then adds constants to it last, where they fold into loads and stores.
    pub(crate) fn unfolded(mut address: u64) -> u64 {
        on_device! {
            asm!("// tilewright.pin {}", inout(reg64) address, options(pure, nomem, nostack));
            address
        }
    }

    /// `.pragma "nounroll"`: as a loop's first statement, keeps ptxas from unrolling it.
    pub fn keep_loop_rolled() {
        on_device!(asm!(".pragma \"nounroll\";", options(nomem, nostack)))
    }

    /// `.maxnreg`: the kernel gets at most `COUNT` registers a thread, so that more of its blocks share an SM. The least
    /// limit holds. A tensor-core kernel ignores it.
    pub fn limit_registers<const COUNT: u32>() {
        on_device!(asm!("// tilewright.registers {}", const COUNT, options(nomem, nostack)))
    }

    /// `.maxntid`: ptxas takes few enough registers for a block of `COUNT` threads, and no larger block can be launched.
    pub(crate) fn limit_threads<const COUNT: u32>() {
        on_device!(asm!("// tilewright.threads {}", const COUNT, options(nomem, nostack)))
    }

    /// Ends a basic block, so that ptxas hoists no later instruction above this point. It emits a loop that spins if
    /// `never` is `u32::MAX`. `never` must not have that value, and ptxas must be unable to prove so.
    #[allow(named_asm_labels, reason = "braces scope a PTX label")]
    pub(crate) fn end_block(never: u32) {
        on_device!(asm!(
            "{{ .reg .pred ones; setp.eq.u32 ones, {}, 0xFFFFFFFF; AGAIN: @ones nanosleep.u32 0; @ones bra.uni AGAIN; }}",
            in(reg32) never,
            options(nostack),
        ))
    }

    /// Makes ptxas compute a value that nothing else uses. If it is all ones, the thread yields for a moment.
    pub(crate) fn keep(value: u32) {
        on_device!(asm!(
            "{{ .reg .pred ones; setp.eq.u32 ones, {}, 0xFFFFFFFF; @ones nanosleep.u32 0; }}",
            in(reg32) value,
            options(nostack),
        ))
    }
}
