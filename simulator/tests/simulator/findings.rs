//! Each way in which a launch can fail.

use tilewright_sim::FindingKind::*;
use tilewright_sim::{Config, Launch, Module};

use crate::control::c_string;
use crate::kernel::{Kernel, schedules, wait};

#[test]
fn bad_instructions_are_found() {
    for (code, kind, words) in [
        ("ld.global.u32 %r0, [out+65536];", OutOfBounds, "offset 65536 of the 65536-byte allocation"),
        ("st.global.u32 [out+-4], 0;", OutOfBounds, "offset -4"),
        ("st.u32 [0], 0;", OutOfBounds, "near no live allocation"),
        ("ld.shared.u32 %r0, [smem+32768];", OutOfBounds, "offset 32768 of 32768 bytes"),
        ("ld.param.u32 %r0, [map_param+128];", OutOfBounds, "parameters"),
        (".local .b32 x; st.local.u32 [x+4], 0;", OutOfBounds, "4-byte stack"),
        ("mapa.shared::cluster.u32 %r1, smem, 1; st.shared::cluster.u32 [%r1], 0;", OutOfBounds, "rank 1"),
        ("ld.global.v2.u32 {%r0, %r1}, [out+4];", Misaligned, "multiple of 8"),
        ("st.u32 [map], 0;", IllegalInstruction, "kernel parameter"),
        ("mbarrier.arrive.shared.b64 _, [smem];", Uninitialised, "no mbarrier"),
        ("bar.sync 16;", IllegalInstruction, "no barrier 16"),
        ("call out;", IllegalInstruction, "not a function"),
        ("cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [map, {0}], [smem];", IllegalTensorMap, "tensor map"),
        ("trap;", Trap, "lane 0"),
        ("vmad.u32.u32.u32 %r0, %r1, %r2, %r3;", Unsupported, "`vmad.u32.u32.u32`"),
        ("add.rs.f32 %r0, %r1, %r2;", Unsupported, "`.rs`"),
    ] {
        let finding = Kernel::new(code).finding();
        assert_eq!(finding.kind(), kind, "{finding}");
        assert!(finding.message().contains(words), "{finding}");
    }
}

#[test]
fn a_finding_names_the_block_the_warp_and_both_lines() {
    let mut kernel =
        Kernel::new("setp.eq.u32 %p0, tid, 40; setp.eq.and.u32 %p0, cta, 2, %p0;\n.loc 1 12 5\n@%p0 trap;")
            .prelude(".file 1 \"src\" \"kernel.rs\"")
            .shape(3, 64);
    let line = kernel.text().lines().position(|line| line.contains("trap")).unwrap() + 1;
    let finding = kernel.finding();
    assert_eq!((finding.block(), finding.warp(), finding.ptx_line()), (Some([2, 0, 0]), Some(1), Some(line as u32)));
    let wanted = format!(
        "trap: lane 8 executed `trap`\n  --> src/kernel.rs:12:5\n   |\n  ::: PTX:{line}:1\n   |\n\
         {line} | @%p0 trap;\n   | ^^^^^^^^^^ block (2, 0, 0), warp 1"
    );
    assert_eq!(finding.to_string(), wanted);
}

#[test]
fn a_panic_gives_its_message_and_line() {
    let prelude = [
        ".extern .func __assertfail(.param .b64 a, .param .b64 b, .param .b32 c, .param .b64 d, .param .b64 e) .noreturn;",
        &c_string("message", "too wide"),
        &c_string("file", "lib.rs"),
    ];
    let finding = Kernel::new("call.uni __assertfail, (message, file, 7, 0, 1);").prelude(&prelude.concat()).finding();
    assert_eq!((finding.kind(), finding.message()), (Panic, "too wide"));
    assert_eq!(finding.location().unwrap().to_string(), "lib.rs:7");
}

#[test]
fn deadlocks_say_who_waits_for_what() {
    let short_of_bytes = format!(
        "setp.eq.u32 %p0, tid, 0; @%p0 mbarrier.init.shared.b64 [smem], 2;
        @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [smem], 64; bar.sync 0; {}",
        wait("smem", "0")
    );
    for (code, kind, words) in [
        (
            short_of_bytes.as_str(),
            Deadlock,
            "warps 0 to 3 wait on the mbarrier at shared address 0x400, where the phase of parity 0 lacks 1 of 2 arrivals and 64 bytes",
        ),
        ("bar.sync 1, 160;", ArrivalCount, "on barrier 1, which 128 of 160 threads have reached"),
        (
            "setp.lt.u32 %p0, tid, 4; @%p0 bra A; bar.sync 0; bra B; A: bar.sync 0; B:",
            Divergence,
            "for lanes 0x0000000f",
        ),
        (
            "L: add.u32 %r2, %r2, 1; ld.volatile.global.u32 %r1, [out]; setp.eq.u32 %p0, %r1, 0; @%p0 bra L;",
            Deadlock,
            "for a change at",
        ),
        ("barrier.cluster.wait;", Deadlock, "on the cluster barrier"),
    ] {
        for config in schedules().take(2) {
            let finding = Kernel::on(config.step_limit(10_000_000), code).shape(1, 128).finding();
            assert_eq!(finding.kind(), kind, "{finding}");
            assert!(finding.to_string().contains(words), "{finding}");
        }
    }
}

#[test]
fn waiting_for_a_block_that_is_not_resident_is_a_deadlock() {
    let grid_barrier = "red.global.add.u32 [out+400], 1;
        L: ld.acquire.gpu.u32 %r1, [out+400]; setp.lt.u32 %p0, %r1, 3; @%p0 bra L;";
    let launch = Launch::new([3, 1, 1], [1; 3]).shared_bytes(200_000);
    let on = |sm_count| Kernel::on(Config::default().sm_count(sm_count), grid_barrier).launch(launch);
    on(3).run().unwrap();
    assert!(on(2).finding().to_string().contains("1 more blocks cannot start"));
}

#[test]
fn registers_that_nobody_frees_are_a_deadlock() {
    let run = |count| {
        let body = format!(
            "setp.lt.u32 %p0, tid, 128; @%p0 setmaxnreg.dec.sync.aligned.u32 40;
            @!%p0 setmaxnreg.inc.sync.aligned.u32 {count}; bar.sync 0;"
        );
        Kernel::new(&body).shape(1, 384).run().map(drop).map_err(|finding| finding.kind())
    };
    assert_eq!((run(232), run(240)), (Ok(()), Err(Deadlock)));
}

#[test]
fn reaching_into_a_block_that_has_exited_is_found() {
    let kernel = Kernel::new(
        "setp.eq.u32 %p0, cta, 0; @%p0 exit; barrier.cluster.arrive; barrier.cluster.wait;
        mapa.shared::cluster.u32 %r1, smem, 0; st.shared::cluster.u32 [%r1], 1;",
    );
    assert!(kernel.shape(2, 32).cluster(2).finding().message().contains("has exited"));
}

#[test]
fn endless_loops_and_recursion_stop() {
    assert_eq!(Kernel::on(Config::default().step_limit(10_000), "L: bra L;").finding().kind(), StepLimit);
    let finding = Kernel::new("call deeper;").prelude(".func deeper() { call deeper; }").finding();
    assert!(finding.message().contains("overflows"), "{finding}");
}

#[test]
fn illegal_launches_are_refused() {
    let one = [1; 3];
    for launch in [
        Launch::new([0, 1, 1], one),
        Launch::new([1, 65536, 1], one),
        Launch::new(one, [64, 17, 1]),
        Launch::new(one, one).shared_bytes(232_449),
        Launch::new([3, 1, 1], one).cluster([2, 1, 1]),
        Launch::new(one, one).cluster([0, 1, 1]),
    ] {
        assert_eq!(Kernel::new("").launch(launch).finding().kind(), IllegalLaunch, "{launch:?}");
    }
    let mut kernel = Kernel::new("");
    let module = Module::parse(&kernel.text()).unwrap();
    let mut refusal = |entry| kernel.gpu.launch(&module, entry, &Launch::new(one, one), &[&[0; 4]]).unwrap_err();
    assert_eq!(refusal("tset").message(), "the module has no kernel `tset`; it has [\"test\"]");
    assert_eq!(refusal("test").message(), "`test` takes parameters of [8, 128] bytes, not [4]");
}
