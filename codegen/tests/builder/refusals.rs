//! Mistakes that only the builder sees. Each file in `misuse` marks the line that the message must name.

use std::io::Write;

use tilewright_codegen::Ptxas;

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
    names_are_unique: ["also declared at my kernels.rs:4", "rename one"];
    row_major_b_comes_in_64s: ["multiple of 64", "change the tile, or use `ColMajor`"];
    the_device_has_no_std: ["error[E0433]", "for the GPU"];
    atomic_updates_are_relaxed: ["drops the ordering", "use `Ordering::Relaxed`"];
}

#[test]
fn tile_kernels_never_spill() {
    if Ptxas::find().is_none() {
        // The test harness would swallow `eprintln!`.
        return std::io::stderr().write_all(b"\nSKIPPED: the refusal of spills needs ptxas\n").unwrap();
    }
    assert_refused(include_str!("misuse/tile_kernels_never_spill.rs"), &["spills", "use a smaller tile"]);
}
