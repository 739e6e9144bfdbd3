//! `tilewright new`. `scripts/check-installs` builds and tests what it writes.

use crate::sandbox::Sandbox;

#[test]
fn it_fills_in_the_name_and_where_the_library_is() {
    let sandbox = Sandbox::new();
    for file in sandbox.json("new deep/my-tiles")["files"].as_array().unwrap() {
        assert!(!sandbox.text(&format!("deep/my-tiles/{}", file.as_str().unwrap())).contains("{{"), "{file}");
    }
    assert!(sandbox.text("deep/my-tiles/tests/kernels.rs").contains("use my_tiles::kernels"));
    // A bundle runs far from the checkout that built it.
    let has_checkout = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).is_dir();
    let source = if has_checkout { "/kernel-dsl\" }" } else { "tilewright-dsl = { version = " };
    assert!(sandbox.text("deep/my-tiles/Cargo.toml").contains(source));
    std::fs::create_dir(sandbox.path("empty")).unwrap();
    sandbox.run("new empty --git file:///some/where", 0);
    assert!(sandbox.text("empty/Cargo.toml").contains("tilewright-dsl = { git = \"file:///some/where\" }"));
}

#[test]
fn bad_names_and_folders_in_use_are_refused_and_nothing_is_written() {
    let sandbox = Sandbox::new();
    sandbox.run("new taken", 0);
    sandbox.write("taken/build.rs", b"precious");
    for (arguments, expected) in [
        ("taken", "is not an empty folder"),
        ("3d", "start with a letter"),
        ("my.crate", "cannot name a crate"),
        ("match", "is reserved"),
        ("tilewright", "is reserved"),
        ("fine --path taken", "not a checkout of Tilewright"),
    ] {
        sandbox.assert_fails(&format!("new {arguments}"), expected);
    }
    assert_eq!((&sandbox.read("taken/build.rs")[..], sandbox.file_count()), (&b"precious"[..], 2));
}
