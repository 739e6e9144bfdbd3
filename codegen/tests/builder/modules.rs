//! What a kernel's PTX holds.

use tilewright_codegen::{Arch, Builder, Ptxas};
use tilewright_skip::{Need, skip};

use crate::project::{FILL, Project, WITH_JUMP_THREADING};

const CANARY: &str = include_str!("../../canary/barriers.rs");

/// The copies of each of the canary's collectives.
fn collectives_of(builder: Builder) -> [usize; 4] {
    let kernels = builder.arch(Arch::Sm90a).build().unwrap();
    [("bare", "bar.sync"), ("block", "bar.sync"), ("warp", "stmatrix"), ("warpgroup", "wgmma.wait_group")].map(
        |(name, collective)| kernels.iter().find(|kernel| kernel.name == name).unwrap().ptx.matches(collective).count(),
    )
}

#[test]
fn a_collective_between_two_branches_is_not_duplicated() {
    assert_eq!(collectives_of(Project::new(CANARY).builder()), [1; 4]);
}

#[test]
fn jump_threading_would_duplicate_a_barrier() {
    let project = Project::new(CANARY);
    project.before_rustc(WITH_JUMP_THREADING);
    assert_eq!(collectives_of(project.builder())[0], 2);
}

#[test]
fn a_new_comment_changes_only_the_line_table() {
    let project = Project::new(FILL);
    let before = project.ptx();
    project.write(&FILL.replace("    values", "    // A remark.\n    values"));
    let after = project.ptx();
    assert_ne!(before, after);
    let code = |ptx: &str| ptx.lines().filter(|line| !line.starts_with("\t.loc ")).collect::<Vec<_>>().join("\n");
    assert_eq!(code(&before), code(&after));
}

#[test]
fn a_module_does_not_depend_on_its_folder() {
    assert_eq!(Project::new(FILL).ptx(), Project::new(FILL).ptx());
}

#[test]
fn no_kernel_leaks_into_anothers_module() {
    let other = FILL.replace("fill", "other").replace("12345", "54321");
    let kernels = Project::new(&format!("{FILL} pub mod inner {{ {other} }}")).build().unwrap();
    let holds = |text| kernels.iter().map(|kernel| kernel.ptx.matches(text).count().min(2)).collect::<Vec<_>>();
    assert_eq!(holds(".entry "), [1, 1]);
    assert_eq!((holds("12345")[1], holds("54321")[0]), (0, 0));
}

#[test]
fn relaxed_updates_and_ordered_loads_and_stores_keep_their_meaning() {
    let project = Project::new(
        "use core::sync::atomic::{AtomicU32, Ordering};

        #[tilewright_dsl::kernel]
        unsafe fn pass_on(from: *mut u32, to: *mut u32) {
            let [from, to] = [from, to].map(|place| unsafe { AtomicU32::from_ptr(place) });
            to.store(from.load(Ordering::Acquire), Ordering::Release);
            from.fetch_add(1, Ordering::Relaxed);
            let _ = to.compare_exchange(1, 2, Ordering::AcqRel, Ordering::Acquire);
        }",
    );
    let ptx = project.ptx();
    for instruction in ["ld.acquire", "st.release", ".add.u32", "atom.acq_rel"] {
        assert!(ptx.contains(instruction), "no {instruction} in {ptx}");
    }
}

#[test]
fn a_limit_on_registers_becomes_a_directive() {
    let kernel = "
        use tilewright_dsl::prelude::*;
        #[kernel]
        fn thrifty() {
            tilewright_dsl::instruction::hint::limit_registers::<48>();
        }";
    assert!(Project::new(kernel).ptx().contains(")\n.maxnreg 48\n"));
}

#[test]
fn a_module_declares_the_lowest_ptx_version_that_has_its_instructions() {
    let project = Project::new(FILL);
    assert!(project.ptx().contains(".version 8.0\n"));
    project.write(
        r#"#![feature(asm_experimental_arch)]
        #[tilewright_dsl::kernel]
        unsafe fn later(to: *mut f32) {
            unsafe { core::arch::asm!("red.global.add.v2.f32 [{}], {{{1}, {1}}};", in(reg64) to, in(reg32) 1f32) }
        }"#,
    );
    let ptx = project.builder().arch(Arch::Sm90a).build().unwrap().remove(0).ptx;
    assert!(ptx.contains(".version 8.1\n"), "{ptx}");
    if let Some(ptxas) = Ptxas::find().or_else(|| skip(Need::Ptxas)) {
        assert!(ptxas.assemble(&ptx.replace(".version 8.1", ".version 8.0"), Arch::Sm90a).is_err());
    }
}

#[test]
fn only_the_features_that_a_crate_names_recompile_it_and_a_condition_of_the_host_alone_is_refused() {
    let project = Project::new(
        &FILL.replace("12345", r#"if cfg!(any(feature = "big", other, lanes = "8")) { 54321 } else { 12345 }"#),
    );
    let build = |features: &str| {
        let mut script = project.child();
        script.env("NUM_JOBS", "1").env("OUT_DIR", project.path("out")).env("CARGO_CFG_FEATURE", features);
        assert!(script.output().unwrap().status.success());
        project.compilations()
    };
    assert_eq!(["", "unnamed", "big,unnamed", "big"].map(build), [1, 1, 2, 2]);
    let descriptor = std::fs::read_to_string(project.path("out/tilewright/fill.rs")).unwrap();
    for condition in ["other", r#"lanes="8""#] {
        assert!(descriptor.contains(&format!("assert!(!::core::cfg!({condition}),")), "{descriptor}");
    }
}

#[test]
fn a_debug_assertion_is_compiled_for_each_profile() {
    let project = Project::new(&FILL.replace("    thread::", "    debug_assert!(values.len() > 3);\n    thread::"));
    let [release, debug] = [project.builder(), project.builder().cfg("debug_assertions")].map(|it| it.build().unwrap());
    assert!(!release[0].ptx.contains("__assertfail") && debug[0].ptx.contains("__assertfail"));
}

#[test]
fn a_wide_chain_stays_in_registers_with_no_flag() {
    let project = Project::new(
        "use tilewright_dsl::chain::{Band, Panel, Panels, PanelsMut, ROWS, Team};
        use tilewright_dsl::prelude::*;
        #[kernel]
        fn two_layers(mut team: Team, a: Panels, b: Panels, d: PanelsMut<128>) {
            let (mut feed_a, mut take_a) = team.ring::<Panel<ROWS, 128>, 1>();
            let (mut feed, mut take) = team.ring::<Panel<128, 128>, 2>();
            let tiles = team.tiles();
            team.split(
                |loader| tiles.for_each(|tile| {
                    feed_a.load(loader, a, tile.corner(0));
                    feed.load(loader, b, [0; 3]);
                    feed.load(loader, b, [1, 0, 0]);
                }),
                |member| tiles.for_each(|tile| {
                    let hidden = member.run(take_a.next(member).times_transposed(take.next(member)));
                    let hidden = hidden.map(math::gelu).round();
                    member.run(Band::zero(member).plus(&hidden, take.next(member))).store(member, &d, tile);
                }),
            );
        }",
    );
    for arch in [Arch::Sm80, Arch::Sm90a] {
        assert!(!project.builder().arch(arch).build().unwrap()[0].ptx.contains(".local"), "{arch} has a stack frame");
    }
}

/// A tile kernel that stores `value`, an expression of its accumulator `sums` and its parameter `n`.
fn tile_kernel_storing(value: &str) -> String {
    let shuffle = "fn swap(value: f32, lanes: u32) -> f32 {
        f32::from_bits(unsafe { tilewright_dsl::instruction::warp::shuffle_xor(value.to_bits(), lanes) })
    }";
    include_str!("misuse/product.rs").replace("tile.store(sums)", &format!("tile.store({{ {value} }})")) + shuffle
}

#[test]
fn choices_between_captured_values_and_loops_over_arrays_stay_in_registers() {
    for value in [
        "let (a, b) = (n as f32, 1.0 / n as f32); sums.map(|s, at| s * if at.row & 8 == 0 { a } else { b })",
        "let (mut a, mut b) = (0.0, 0.0);
        sums.fold((), |(), s, at| if at.row & 8 == 0 { a += s } else { b += s });
        sums.map(|s, at| s * match at.col % 3 { 0 => a, 1 => b, _ => n as f32 })",
        "let mut rows = sums.fold([0.0f32; 2], |rows, s, _| [rows[0] + s, rows[1].max(s)]);
        for row in &mut rows { for lanes in [1, 2] { *row += swap(*row, lanes); } }
        sums.scaled(rows[0] + rows[1])",
        "let mut sum = 1.0;
        for _ in 0..n {
            for (lanes, weight) in [1, 2, 4, 8, 16].into_iter().zip(1..) { sum += swap(sum, lanes) * weight as f32; }
        }
        sums.scaled(sum)",
    ] {
        let built = Project::new(&tile_kernel_storing(value)).build();
        assert!(!built.unwrap_or_else(|error| panic!("{value}: {error}"))[0].ptx.contains(".local"));
    }
}

#[test]
fn only_a_kernel_with_local_memory_is_compiled_again_and_its_collectives_stay_single() {
    let project = Project::new(CANARY);
    project.builder().arch(Arch::Sm90a).unroll(true).build().unwrap();
    assert_eq!(project.compilations(), 4);

    let on_stack = "for index in 0..*values { for step in [1, 2] { values.add(step).write_volatile(index); } }";
    project.write(&CANARY.replace("unsafe {\n", &format!("unsafe {{ {on_stack}\n")));
    assert_eq!(collectives_of(project.builder().unroll(true)), [1; 4]);
    assert_eq!(project.compilations(), 4 + 2 * 4);
}

#[test]
fn an_atomic_of_core_has_its_own_line_and_not_an_earlier_shuffles() {
    let project = Project::new(
        "use core::sync::atomic::{AtomicU32, Ordering};
        #[tilewright_dsl::kernel]
        unsafe fn count(to: *mut u32, value: u32) {
            let total = AtomicU32::from_ptr(to);
            let value = tilewright_dsl::instruction::warp::shuffle_xor(value, 1);
            let old = total.fetch_add(value, Ordering::Relaxed);
            total.store(old, Ordering::Release);
        }",
    );
    let ptx = project.ptx();
    let line_of =
        |opcode| ptx[..ptx.find(opcode).unwrap()].rsplit(".loc 1 ").next().unwrap().split(' ').next().unwrap();
    assert_eq!(["shfl.", "atom.", "st.release"].map(line_of), ["5", "6", "7"], "{ptx}");
    assert!(ptx.ends_with("\n.file 1 \"my kernels.rs\"\n") && !ptx.contains("//"), "{ptx}");
}
