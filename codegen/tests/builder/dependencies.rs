//! Other crates in device code.

use std::fs;
use std::process::Command;

use crate::project::{DSL, FILL, Project, WITH_JUMP_THREADING};

/// A project whose kernel stores `value`, with this after `[dependencies]` in its manifest.
fn storing(value: &str, dependencies: &str) -> Project {
    let project = Project::new(&FILL.replace("12345", value));
    project.manifest(dependencies);
    project
}

/// Writes a library crate to the folder `name`, with this after its `[package]` table's first keys.
fn library(project: &Project, name: &str, manifest: &str, source: &str) {
    project.file(&format!("{name}/Cargo.toml"), &format!("[package]\nname = '{name}'\nedition = '2021'\n{manifest}"));
    project.file(&format!("{name}/src/lib.rs"), source);
}

fn refusal(project: &Project) -> String {
    project.build().map(drop).expect_err("it should be refused").to_string()
}

/// What the builder prints as a build script of a package with these features.
fn run_as_script(project: &Project, features: &str) -> String {
    let mut script = project.child();
    script.env("NUM_JOBS", "1").env("OUT_DIR", project.path("")).env("CARGO_MANIFEST_DIR", project.path(""));
    let output = script.env("CARGO_CFG_FEATURE", features).env("CARGO_FEATURE_OUTER", "1").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_path_crate_has_its_inherited_name_and_features_and_its_build_script_and_macros() {
    let project = storing(
        "common::VALUE + second::VALUE",
        "common.workspace = true
        other.path = 'other'
        host.path = 'host'
        [workspace.dependencies]
        common = { package = 'shared', path = 'shared', features = ['big'] }",
    );
    let source = "#![no_std] #[cfg(all(feature = \"big\", scripted))] pub const VALUE: u32 = 50000 + number::get!();";
    library(&project, "shared", "[features]\nbig = []\n[dependencies]\nnumber.path = '../number'", source);
    project.file("shared/build.rs", "fn main() { println!(\"cargo::rustc-cfg=scripted\") }");
    let source = "use proc_macro::TokenStream as T; #[proc_macro] pub fn get(_: T) -> T { \"4300\".parse().unwrap() }";
    library(&project, "number", "[lib]\nproc-macro = true", source);
    library(&project, "other", "[lib]\nname = 'second'", "#![no_std] pub const VALUE: u32 = 21;");
    library(&project, "host", "", "compile_error!(\"the kernel does not name this crate\");");
    assert!(project.ptx().contains("54321"));
}

#[test]
fn an_edit_to_a_path_crate_recompiles_and_nothing_else_does() {
    let project = storing("shared::value()", "shared.path = 'shared'");
    for (value, compilations) in [("11111", 1), ("22222", 2)] {
        library(&project, "shared", "", &format!("#![no_std] pub fn value() -> u32 {{ {value} }}"));
        assert!(project.ptx().contains(value) && project.ptx().contains(value));
        assert_eq!(project.compilations(), compilations);
    }
}

#[test]
fn a_build_script_watches_all_that_a_path_crate_reads() {
    let project = storing("shared::VALUE", "shared.path = 'shared'");
    library(&project, "shared", "", "#![no_std] mod value; pub use value::VALUE;");
    project.file("shared/src/value.rs", "pub const VALUE: u32 = option_env!(\"SOME_VALUE\").is_some() as u32;");
    project.file("shared/build.rs", "fn main() { assert!(std::env::var(\"CARGO_FEATURE_OUTER\").is_err()) }");
    project.file("shared/table.txt", "");
    let printed = run_as_script(&project, "");
    for file in ["Cargo.toml", "shared/Cargo.toml", "shared/src/value.rs", "shared/build.rs", "shared/table.txt"] {
        assert!(printed.contains(&format!("rerun-if-changed={}\n", project.path(file).display())), "{file}: {printed}");
    }
    assert!(printed.contains("rerun-if-env-changed=SOME_VALUE\n") && !printed.contains("the cache"), "{printed}");
}

#[test]
fn the_packages_features_turn_on_optional_dependencies_and_their_features() {
    let features = "[features]\non = ['dep:shared']\nbig = ['shared?/big']";
    let project = storing("shared::BIG", &format!("shared = {{ path = 'shared', optional = true }}\n{features}"));
    library(&project, "shared", "[features]\nbig = []", "#![no_std] #[cfg(feature = \"big\")] pub const BIG: u32 = 1;");
    assert!(refusal(&project).contains("unlinked crate `shared`"));
    assert!(
        project.builder().cfg("feature=\"on\"").build().unwrap_err().to_string().contains("cannot find value `BIG`")
    );
    run_as_script(&project, "on,big");
}

#[test]
fn the_lock_file_and_patches_choose_the_version() {
    let project = storing("tiny::VALUE", "tiny = '1'");
    project.file(".cargo/config.toml", "source.crates-io.replace-with = 'local'\nsource.local.directory = 'vendor'");
    let release = |folder: &str, version: &str, value: &str| {
        project.file(&format!("{folder}/Cargo.toml"), &format!("package = {{ name = 'tiny', version = '{version}' }}"));
        project.file(&format!("{folder}/src/lib.rs"), &format!("#![no_std] pub const VALUE: u32 = {value};"));
        project.file(&format!("{folder}/.cargo-checksum.json"), r#"{"files": {}}"#);
    };
    let update = || {
        let mut cargo = Command::new(env!("CARGO"));
        assert!(cargo.args(["generate-lockfile", "--quiet"]).current_dir(project.path("")).status().unwrap().success());
    };
    release("vendor/old", "1.0.0", "11111");
    update();
    release("vendor/new", "1.1.0", "22222");
    assert!(project.ptx().contains("11111"));
    update();
    assert!(project.ptx().contains("22222"));
    release("fork", "1.1.0", "33333");
    project.manifest("tiny = '1'\n[patch.crates-io]\ntiny.path = 'fork'");
    update();
    assert!(project.ptx().contains("33333"));
}

#[test]
fn a_dependency_that_needs_std_is_named_with_the_fix() {
    let project = storing("scripted::VALUE + shared::VALUE", "scripted.path = 'scripted'\nshared.path = 'shared'");
    // A build script may use `std`, so this crate is not to blame.
    let source = "#![no_std] pub const VALUE: u32 = 1;";
    library(&project, "scripted", "[build-dependencies]\ninner.path = '../inner'", source);
    project.file("scripted/build.rs", "fn main() {}");
    library(&project, "shared", "[dependencies]\ninner.path = '../inner'", "#![no_std] pub use inner::VALUE;");
    let source = "#![cfg_attr(not(feature = \"std\"), no_std)] pub const VALUE: u32 = 1;";
    library(&project, "inner", "[features]\ndefault = ['std']\nstd = []", source);
    let message = refusal(&project);
    for part in ["`shared` depends on `inner`, which needs `std`", "default-features = false", "my kernels.rs:5:"] {
        assert!(message.contains(part), "no `{part}` in: {message}");
    }
    assert_eq!(message.matches("error").count(), 1, "{message}");

    // The fix leaves `std` on for the host.
    let for_host = "[target.'cfg(not(target_arch = \"nvptx64\"))'.dependencies]\ninner.path = 'inner'";
    project.manifest(&format!("inner = {{ path = 'inner', default-features = false }}\n{for_host}"));
    project.write(&FILL.replace("12345", "inner::VALUE"));
    project.build().unwrap();
}

#[test]
fn a_dependency_is_compiled_without_jump_threading() {
    let project = Project::new("#[tilewright_dsl::kernel] unsafe fn run(to: *mut u32, n: u32) { shared::run(to, n) }");
    project.manifest("shared.path = 'shared'");
    let body =
        "let first = n == 0; if first { to.write(1) } core::arch::nvptx::_syncthreads(); if first { *to.add(1) = 2 }";
    let source = format!("#![no_std] #![feature(stdarch_nvptx)] pub unsafe fn run(to: *mut u32, n: u32) {{ {body} }}");
    library(&project, "shared", "", &source);
    assert_eq!(project.ptx().matches("bar.sync").count(), 1);

    project.before_rustc(&format!(r#"case "$*" in *"--crate-name shared"*) {WITH_JUMP_THREADING};; esac"#));
    library(&project, "shared", "", &format!("{source} // Edited."));
    assert_eq!(project.ptx().matches("bar.sync").count(), 2);
}

#[test]
fn a_shared_crate_and_the_kernel_use_one_dsl() {
    let project =
        Project::new("#[tilewright_dsl::kernel] fn fill(to: tilewright_dsl::DisjointSlice<u32>) { shared::fill(to) }");
    project.manifest("shared.path = 'shared'");
    let source = FILL.replace("#[kernel]\nfn", "pub fn");
    library(
        &project,
        "shared",
        &format!("[dependencies]\ntilewright-dsl.path = {DSL:?}"),
        &format!("#![no_std] {source}"),
    );
    project.lock();
    let ptx = project.lasting_builder().build().unwrap().remove(0).ptx;
    assert!(ptx.contains("12345") && ptx.contains("shared/src/lib.rs\"") && !ptx.contains("kernel-dsl"), "{ptx}");
}

#[test]
fn libm_runs_in_registers_or_the_refusal_names_it() {
    let kernel = |value: &str| {
        format!("#[tilewright_dsl::kernel]\nunsafe fn apply(x: f32, y: f64, to: *mut f64) {{\n    *to = {value};\n}}")
    };
    let project = Project::new(&kernel("libm::tanh(y) + f64::from(libm::expf(x) + libm::logf(x) + libm::erff(x))"));
    project.manifest("libm = '0.2'");
    project.lock();
    let unrolled = || project.lasting_builder().unroll(true).build();
    let ptx = unrolled().unwrap().remove(0).ptx;
    assert!(!ptx.contains("local") && !ptx.contains("%SP") && !ptx.contains("libm"), "{ptx}");

    project.write(&kernel("libm::fma(libm::sin(y), libm::pow(y, y), libm::cosf(x).into())"));
    project.lasting_builder().build().unwrap();
    let message = unrolled().unwrap_err().to_string();
    assert!(message.contains("my kernels.rs:3:") && message.contains("^ libm-0.2"), "{message}");
}

#[test]
fn kernels_with_dependencies_are_not_prebuilt() {
    let project = storing("shared::VALUE", "shared.path = 'shared'");
    library(&project, "shared", "", "#![no_std] pub const VALUE: u32 = 11111;");
    assert!(project.child().env("TILEWRIGHT_PREBUILD", "1").output().unwrap().status.success());
    fs::write(project.path("shared/src/lib.rs"), "#![no_std] pub const VALUE: u32 = 22222;").unwrap();
    assert!(project.ptx().contains("22222"));
}
