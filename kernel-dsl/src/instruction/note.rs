//! Comments in the PTX that tell the builder what rustc cannot express. They cost no machine instruction.

/// One accumulator, or a tuple of them.
pub trait AccumulatorCount {
    const COUNT: u32;
}

instructions! {
    /// The next instruction belongs to the line of the outermost `#[track_caller]` caller.
    pub fn source_line() {
        on_device!(asm!(
            "// tilewright.line {}",
            in(reg64) core::ptr::from_ref(core::panic::Location::caller()),
            options(nomem, nostack),
        ))
    }

    /// On Hopper the kernel uses programmatic dependent launch (PDL). The builder puts a wait for the previous kernel
    /// before the first access to global memory on each path.
    pub fn uses_pdl() {
        if const { super::special::is_hopper() } {
            on_device!(asm!("// tilewright.pdl", options(nomem, nostack)))
        }
    }

    /// The kernel uses shared memory up to byte `end`, which must fold to a constant.
    pub fn shared_bytes(end: u32) {
        located!(asm!("// tilewright.shared {}", in(reg32) end, options(nomem, nostack)))
    }

    /// The kernel needs blocks of `threads`, in clusters of `cluster_blocks`.
    pub fn launch_bounds(threads: u32, cluster_blocks: u32) {
        on_device!(asm!(
            "// tilewright.bounds {} {}",
            in(reg32) threads,
            in(reg32) cluster_blocks,
            options(nomem, nostack),
        ))
    }

    /// The kernel's tile is for `sm_80`.
    pub fn portable() {
        on_device!(asm!("// tilewright.portable", options(nomem, nostack)))
    }

    /// A task ends with `S::COUNT` accumulators, each of which needs workspace under split-K.
    pub fn accumulators<S: AccumulatorCount>() {
        located!(asm!("// tilewright.accumulators {}", const S::COUNT, options(nomem, nostack)))
    }

    /// The builder refuses the kernel, unless the optimiser proves that this point is never reached.
    pub fn misuse<const CODE: u32>() {
        on_device!(asm!("// tilewright.misuse {}", const CODE, options(nomem, nostack)))
    }

    /// Loads word `index` of the kernel's parameter array at this point, and not at the kernel's start.
    pub fn parameter_word(index: u32) -> u64 {
        on_device! {
            let word;
            asm!(
                "{{ .reg .b64 at; mov.b64 at, tilewright_parameters; add.u64 at, at, {}; ld.param.u64 {}, [at]; }}",
                in(reg64) 8 * u64::from(index),
                out(reg64) word,
                options(nomem, nostack),
            );
            word
        }
    }

    /// As [`parameter_word`], for the 32 bits at offset `byte`.
    pub fn parameter_half(byte: u32) -> u32 {
        on_device! {
            let half;
            asm!(
                "{{ .reg .b64 at; mov.b64 at, tilewright_parameters; add.u64 at, at, {}; ld.param.u32 {}, [at]; }}",
                in(reg64) u64::from(byte),
                out(reg32) half,
                options(nomem, nostack),
            );
            half
        }
    }

    /// The generic address of the kernel's one parameter, to which the builder gives this name. Taking it in Rust
    /// would copy the parameter to local memory.
    pub fn parameters_address() -> u64 {
        on_device! {
            let address;
            asm!(
                "mov.b64 {0}, tilewright_parameters; cvta.param.u64 {0}, {0};",
                out(reg64) address,
                options(pure, nomem, nostack),
            );
            address
        }
    }
}
