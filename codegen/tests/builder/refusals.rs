//! Mistakes that only the builder sees. Each file in `misuse` marks the line that the message must name.

use tilewright_codegen::Ptxas;
use tilewright_skip::{Need, skip_if};

use crate::project::Project;

#[track_caller]
fn assert_refused(kernels: &str, parts: &[&str]) {
    let line = kernels.lines().position(|line| line.ends_with("// Here.")).unwrap() + 1;
    let message = Project::new(kernels).build().map(drop).expect_err("it should be refused").to_string();
    for part in parts.iter().chain([&format!("--> my kernels.rs:{line}:").as_str()]) {
        assert!(message.contains(part), "no `{part}` in: {message}");
    }
}

macro_rules! misuses {
    ($($rule:ident: $parts:expr;)*) => {$(
        #[test]
        fn $rule() {
            assert_refused(include_str!(concat!("misuse/", stringify!($rule), ".rs")), &$parts);
        }
    )*};
}

misuses! {
    shared_memory_must_fit: ["needs 120000 bytes of shared memory", "take 18624 bytes less"];
    shared_memory_is_constant: ["known at compile time", "allocate a constant size"];
    tile_kernels_index_by_constants: ["local memory", "index arrays by constants"];
    foreign_functions_do_not_exist: ["`sinf`, which does not exist on the GPU", "`math` has"];
    wide_integers_do_not_become_floats: ["does not exist on the GPU", "floats and 128-bit integers"];
    an_elementwise_closure_does_not_reduce: ["inside an elementwise closure", "before the `map`"];
    a_row_does_not_write_as_a_thread: ["once in every thread", "`atomic_add`"];
    names_are_unique: ["also declared at my kernels.rs:4", "rename one"];
    row_major_b_comes_in_64s: ["multiple of 64", "change the tile, or use `ColMajor`"];
    the_device_has_no_std: ["error[E0433]", "for the GPU"];
    atomic_updates_are_relaxed: ["drops the ordering", "use `Ordering::Relaxed`"];
}

#[test]
fn tile_kernels_never_spill() {
    if skip_if(Ptxas::find().is_none(), Need::Ptxas) {
        return;
    }
    assert_refused(include_str!("misuse/tile_kernels_never_spill.rs"), &["spills", "use a smaller tile"]);
}

/// A correct kernel, into which each test below plants one mistake.
const PRODUCT: &str = include_str!("misuse/product.rs");

#[test]
fn a_tile_kernel_uses_up_its_slots_accumulators_tasks_and_claims() {
    let project = Project::new(PRODUCT);
    project.build().unwrap();
    for (right, wrong, name) in [
        ("slot.load(a.tile(&tile, k), b.tile(&tile, k));", "if k < n { RIGHT }", "`Slot`"),
        ("task.finish(sums,", "task.finish(Accumulator::zero(consumer),", "`Accumulator`"),
        ("let mut sums", "if task.row() > n { continue; } RIGHT", "`Task`"),
        ("tile.store(sums)", "tile.store_beside(&e, &sums)", "`Claim`"),
    ] {
        project.write(&PRODUCT.replace(right, &wrong.replace("RIGHT", right)));
        let message = project.build().map(drop).expect_err(name).to_string();
        assert!(message.contains("may drop") && message.contains(name) && message.contains("kernels.rs:"), "{message}");
    }
}

#[test]
fn a_kernel_has_one_schedule() {
    let second = "    let _ = block.schedule(e); // Here.\n    block.specialize(";
    assert_refused(&PRODUCT.replace("    block.specialize(", second), &["second schedule", "store_beside"]);
}

#[test]
fn a_task_takes_its_stages_once_from_each_pipeline() {
    let drained = "for stage in drain.stages(&task) { sums.mma(stage); }";
    let twice = PRODUCT.replace(drained, &format!("{drained}\n{drained} // Here."));
    assert_refused(&twice, &["twice from one pipeline", "make a pipeline for each"]);
    let sometimes = PRODUCT.replace(drained, &format!("if task.row() < n {{ {drained} }}"));
    assert_refused(&sometimes.replace("tile.store(sums));", "tile.store(sums)); // Here."), &["ping-pong task"]);
}

#[test]
fn every_task_ends_with_as_many_accumulators() {
    let pair = "task.finish((sums, Accumulator::zero(consumer)), |tile, (sums, _)| tile.store(sums))";
    let mixed = PRODUCT.replace("task.finish(", &format!("if n > 0 {{ {pair}; continue; }} task.finish("));
    assert_refused(&mixed.replace("tile.store(sums));\n", "tile.store(sums)); // Here.\n"), &["different numbers"]);
}

#[test]
fn a_portable_task_has_a_stage_to_be_stored_through() {
    let drained = "for stage in drain.stages(&task) { sums.mma(stage); }";
    let sometimes = PRODUCT.replace(drained, &format!("if task.row() < n {{ {drained} }}"));
    let portable = sometimes.replace("schedule: PingPong", "arch: sm_80");
    assert_refused(&portable.replace("tile.store(sums));", "tile.store(sums)); // Here."), &["`sm_80` task"]);
}

#[test]
fn a_tile_of_a_further_output_is_stored_once() {
    let twice = "{ tile.store_beside(&e, &sums);\ntile.store_beside(&e, &sums); // Here.\ntile.store(sums) }";
    assert_refused(&PRODUCT.replace("tile.store(sums)", twice), &["twice", "store each output once"]);
}
