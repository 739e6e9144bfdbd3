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
    let mut kernel = Kernel::new("bra PAST; suld.b32; PAST: mov.u32 %r0, 1;");
    let module = Module::parse(&kernel.text()).unwrap();
    assert!(module.unsupported().map(|(_, reason)| reason.contains("suld")).eq([true]));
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

/// Every kind of declaration and directive, which [`SAMPLE`] lacks.
const MODULE: &str = r#".version 8.7
.target sm_90a, debug
.extern .func (.param .b32 count) vprintf(.param .b64 format, .param .b64 values);
.const .align 8 .u64 table[2] = {generic(table) + 8, 0xFF00(table)}; /* two
lines */ .visible .entry k(.param .u64 .ptr .align 8 out) .maxntid 128, 1, 1 {
    .local .b8 stack[16]; .shared .v4 .f32 tile[2][3]; .reg .pred %p<2>; .reg .b32 %r<8>; .reg .b128 %q<2>;
    .loc 1 3 5, function_name name, inlined_at 1 2 1
    ways: .branchtargets ONE, TWO; brx.idx %r2, ways; // either
    ONE: { .reg .v2 .f32 v; @!%p0 fma.rz.f32 v.y, v.x, 0f3FC00000, -1.5e3; } TWO: vadd.u32.u32.u32 %r0, %r1.b1, 077;
}
.file 1 "k.cu"
.section .debug_str { name: .b8 102, 0 }"#;

#[test]
fn a_module_cut_anywhere_is_read_or_refused_at_a_line() {
    assert_eq!(Module::parse(MODULE).unwrap().unsupported().next(), None);
    for text in (0..MODULE.len()).map(|end| &MODULE[..end]) {
        let line = Module::parse(text).err().map_or(1, |error| error.line);
        assert!((1..=text.split('\n').count()).contains(&(line as usize)), "{text}");
    }
}

#[test]
fn huge_counts_and_deep_nesting_cost_nothing() {
    assert!(Module::parse(&format!("{HEADER}.entry k() {{ .reg .b128 %q<4000000000>; }}")).is_ok());
    for start in [".entry k() ", ".entry k() { mov.b32 ", ".global .b8 x[1] = "] {
        assert_eq!(Module::parse(&format!("{HEADER}{start}{}", "{".repeat(1 << 20))).unwrap_err().line, 4);
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(5000))]

    #[test]
    fn spliced_bytes_are_read_or_refused_at_a_line(
        edits in prop::collection::vec((0..MODULE.len(), 0..9usize, "[ -~\né]{0,3}|[0-9]{1,21}"), 1..5),
    ) {
        let mut bytes = MODULE.as_bytes().to_vec();
        for (at, removed, inserted) in edits {
            bytes.splice(at.min(bytes.len())..(at + removed).min(bytes.len()), inserted.bytes());
        }
        let text = String::from_utf8_lossy(&bytes);
        let line = Module::parse(&text).err().map_or(1, |error| error.line);
        prop_assert!((1..=text.split('\n').count()).contains(&(line as usize)));
    }
}

#[test]
fn code_inlined_from_another_file_is_reported_at_its_caller() {
    let files = r#".file 1 "kernel.py"
        .file 2 "library.py"
        .section .debug_str { name: .b8 102, 0 }"#;
    let calls = ".loc 1 10 3\n.loc 1 20 5, function_name name, inlined_at 1 10 3\n";
    let library =
        ".loc 2 7 1, function_name name + 1, inlined_at 1 20 5\n.loc 2 9 1, function_name name, inlined_at 2 7 1\n";
    for body in [format!("{calls}trap;"), format!("{calls}{library}trap;")] {
        assert_eq!(Kernel::new(&body).prelude(files).finding().location().unwrap().to_string(), "kernel.py:20:5");
    }
}
