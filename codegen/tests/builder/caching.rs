//! What is compiled again, and what survives.

use std::fs::File;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use tilewright_codegen::{Arch, Ptxas};

use crate::project::{FILL, Project};

#[test]
fn a_second_build_compiles_nothing_and_an_edit_does() {
    let project = Project::new(FILL);
    assert_eq!(project.ptx(), project.ptx());
    assert_eq!(project.compilations(), 1);
    project.write(&FILL.replace("12345", "54321"));
    assert!(project.ptx().contains("54321"));
    assert_eq!(project.compilations(), 2);
}

#[test]
fn a_second_build_does_not_even_list_the_kernels() {
    let project = Project::new(FILL);
    let first = project.build().unwrap();
    project.before_rustc(r#"[ -z "$TILEWRIGHT_DEVICE_PASS" ] || exit 1"#);
    assert_eq!(format!("{first:?}"), format!("{:?}", project.build().unwrap()));
    project.write(&FILL.replace("12345", "54321"));
    assert!(project.build().is_err());
}

#[test]
fn an_edit_to_a_module_is_noticed() {
    let project = Project::new(&format!("mod value;\n{}", FILL.replace("12345", "value::VALUE")));
    for value in ["11111", "22222"] {
        std::fs::write(project.path("value.rs"), format!("pub const VALUE: u32 = {value};")).unwrap();
        assert!(project.ptx().contains(value));
    }
}

#[test]
fn concurrent_builds_compile_a_kernel_once() {
    let project = Project::new(FILL);
    project.before_rustc("case $TILEWRIGHT_DEVICE_PASS in entry:*) sleep 1;; esac");
    for mut build in [(); 2].map(|()| project.child().stdout(Stdio::null()).spawn().unwrap()) {
        assert!(build.wait().unwrap().success());
    }
    assert!(project.ptx().contains("12345"));
    assert_eq!(project.compilations(), 1);
}

#[test]
fn compilations_overlap_only_if_the_jobserver_has_a_token() {
    for tokens in [0, 1] {
        let project = Project::new(&format!("{FILL} mod other {{ {} }}", FILL.replace("fill", "other")));
        let probe = r#"mkdir "$0.busy" || touch "$0.overlap"; sleep 2; rmdir "$0.busy""#;
        project.before_rustc(&format!("case $TILEWRIGHT_DEVICE_PASS in entry:*) {probe};; esac"));
        let (jobserver, mut build) = (jobserver::Client::new(tokens).unwrap(), project.child());
        jobserver.configure(&mut build);
        assert!(build.output().unwrap().status.success());
        assert_eq!(project.path("device rustc.overlap").exists(), tokens == 1);
    }
}

#[test]
fn a_module_that_the_builder_has_checked_is_not_assembled_again() {
    if let Ok(ptx) = std::env::var("ASSEMBLE") {
        return assert_eq!(Ptxas::find().unwrap().assemble(&ptx, Arch::Sm80).unwrap().registers, 7);
    }
    let project = Project::new(FILL);
    project.script("ptxas", r#"[ "$1" = --version ] || { echo run >> "$0.runs"; echo Used 7 registers >&2; }"#);
    let mut child = project.child();
    child.env("TILEWRIGHT_PTXAS", project.path("ptxas")).env("TILEWRIGHT_CACHE", project.path("the cache"));
    assert!(child.output().unwrap().status.success());
    assert!(child.env("ASSEMBLE", project.ptx()).output().unwrap().status.success());
    assert_eq!(std::fs::read_to_string(project.path("ptxas.runs")).unwrap(), "run\n");
}

#[test]
fn a_killed_build_leaves_nothing_that_is_used_and_is_swept_later() {
    let project = Project::new(FILL);
    project.before_rustc(r#"case $TILEWRIGHT_DEVICE_PASS in entry:*) rustc "$@"; kill -9 $PPID; exit;; esac"#);
    assert_eq!(project.child().output().unwrap().status.signal(), Some(9));
    assert!(project.cached("kernel-").is_empty());

    project.before_rustc("");
    assert!(project.ptx().contains("12345"));
    let [left] = &project.cached("partial-")[..] else { panic!("a recent folder may be a running build's") };
    File::open(left).unwrap().set_modified(SystemTime::now() - Duration::from_secs(24 * 60 * 60)).unwrap();
    project.build().unwrap();
    assert!(!left.exists());
    assert_eq!(project.compilations(), 2);
}

#[test]
fn prebuilt_kernels_need_no_compiler_unless_they_are_stale_or_damaged() {
    let project = Project::new(FILL);
    assert!(project.child().env("TILEWRIGHT_PREBUILD", "1").status().unwrap().success());
    let without_compiler = || project.builder().rustc("no such compiler").build();
    let (loaded, made) = (without_compiler().unwrap(), project.builder().prebuilt("nowhere").build().unwrap());
    assert_eq!(format!("{loaded:?}"), format!("{made:?}"));

    project.write(&FILL.replace("12345", "54321"));
    assert!(without_compiler().is_err() && project.ptx().contains("54321"));
    project.write(FILL);
    assert!(without_compiler().is_ok());
    std::fs::write(project.path("prebuilt/my_kernels_rs/fill.ptx.z"), "damaged").unwrap();
    assert!(without_compiler().is_err() && project.ptx().contains("12345"));
}
