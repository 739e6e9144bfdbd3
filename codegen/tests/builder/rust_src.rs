//! A toolchain without the source of `core`.

use std::{env, fs};

use crate::project::{FILL, Project};

/// What a failed build prints, with fetchers that only say that they were called.
fn build_without_source(offline: bool) -> (String, String) {
    let project = Project::new(FILL);
    project.cached("core-").iter().for_each(|link| fs::remove_file(link).unwrap());
    project.before_rustc(&format!(r#"if [ "$1" = --print=sysroot ]; then echo {:?}; exit; fi"#, project.path("bare")));
    for tool in ["rustup", "micromamba"] {
        project.script(tool, &format!("echo {tool} was called >&2; exit 1"));
    }
    let path = format!("{}:{}", project.path("").display(), env::var("PATH").unwrap());
    let mut build = project.child();
    build.env("PATH", path).env("CARGO_NET_OFFLINE", offline.to_string()).env_remove("TILEWRIGHT_RUST_SRC");
    let output = build.output().unwrap();
    assert!(!output.status.success());
    (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn offline_it_fetches_nothing_and_gives_the_command() {
    let (notices, error) = build_without_source(true);
    assert!(error.contains("run `rustup component add rust-src`"), "{error}");
    assert!(!error.contains("was called") && !notices.contains("fetching"), "{notices}{error}");
}

#[test]
fn each_fetch_is_announced_even_if_it_fails() {
    let (notices, error) = build_without_source(false);
    for tool in ["rustup", "micromamba"] {
        assert!(notices.contains(&format!("with {tool}, to build GPU kernels")), "{notices}");
        assert!(error.contains(&format!("{tool} was called")), "{error}");
    }
    assert!(error.contains("run `rustup component add rust-src`"), "{error}");
}
