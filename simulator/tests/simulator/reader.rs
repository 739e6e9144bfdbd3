//! Reading PTX text, well formed or not.

use proptest::prelude::*;
use tilewright_sim::{Config, Module};

use crate::kernel::{HEADER, Kernel};

#[test]
fn malformed_text_is_refused_at_its_line() {
    for (text, message) in [
        (".entry k() { mov.u32 %r1, 0; }", "`%r1` is not declared"),
        (".entry k() { { L: } bra L; }", "no label `L` is in scope"),
        (".entry k() { L: L: }", "the label `L` is defined twice"),
        (".entry k() { ret;", "expected an instruction, found the end of the text"),
        (".global .b8 x[1] = {1, 2};", "`x` has more initial values than elements"),
        (".global .b64 x[4000000000];", "`x` is larger than 1 GiB"),
        ("/* ", "this comment never ends"),
    ] {
        let error = Module::parse(&format!("{HEADER}{text}")).unwrap_err();
        assert_eq!((error.line, error.message.as_str()), (4, message));
    }
}

#[test]
fn an_unknown_instruction_is_listed_and_harmless_until_reached() {
    let mut kernel = Kernel::new("bra PAST; tcgen05.fence::before_thread_sync; PAST: mov.u32 %r0, 1;");
    let module = Module::parse(&kernel.text()).unwrap();
    assert!(module.unsupported().map(|(_, reason)| reason.contains("tcgen05")).eq([true]));
    assert_eq!(kernel.words(1), [1]);
}

const SAMPLE: &str = "mbarrier.init.shared.b64 [ smem ] , 32 ; mbarrier.arrive.shared.b64 %d1 , [ smem ] ;
    L: mbarrier.try_wait.shared.b64 %p0 , [ smem ] , %d1 ; @ ! %p0 bra L ; bfe.s32 %r1 , tid , 1 , 3 ;
    shfl.sync.down.b32 %r2 | %p1 , %r1 , 1 , 31 , -1 ; mov.b64 %d0 , { %r1 , %r2 } ; cvt.rn.f32.s64 %r3 , %d0 ;
    cp.async.cg.shared.global [ smem + 16 ] , [ out ] , 16 ; cp.async.wait_all ; bar.sync 1 , 32 ;
    ldmatrix.sync.aligned.m8n8.x1.shared.b16 { %r4 } , [ smem ] ; atom.global.add.f32 %r0 , [ out + 8 ] , %r3 ;
    mul.hi.s32 %r5 , %r1 , 7 ; szext.clamp.s32 %r5 , %r5 , 4 ; setp.lt.f32 %p2 , %r3 , 1.5 ; shl.b64 %d2 , %d0 , 3 ;";

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    /// Words and modifiers are swapped for others, so that most results still reach the decoder and the machine.
    #[test]
    fn mangled_kernels_end_in_a_result_or_a_line(edits in prop::collection::vec(any::<(usize, usize)>(), 1..4)) {
        let mut pieces: Vec<_> = SAMPLE.split_inclusive([' ', '.']).collect();
        let odd = ["", "pred ", "b8 ", "f64 ", "e4m3x2 ", "v4.", "0 ", "-1 ", "0x8000000000000000 ", "_ ", "é"];
        let replacements = [&pieces[..], &odd, &odd, &odd].concat();
        for (at, with) in edits {
            let at = at % pieces.len();
            pieces[at] = replacements[with % replacements.len()];
        }
        let mut kernel = Kernel::on(Config::default().step_limit(2000), &pieces.concat());
        let lines = 1..=kernel.text().lines().count() as u32;
        let line = match Module::parse(&kernel.text()) {
            Ok(module) => kernel.run_module(&module).err().map(|finding| finding.ptx_line().unwrap_or(0)),
            Err(error) => Some(error.line),
        };
        prop_assert!(line.is_none_or(|line| lines.contains(&line)));
    }
}
