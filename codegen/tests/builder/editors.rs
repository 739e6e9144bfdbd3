//! What cargo reports for a mistake in device code.

use std::path::Path;
use std::process::Command;

use crate::project::{CHILD, DSL, FILL, Project};

/// A package whose build script runs the project's builder. It borrows this test's binary, to spare a build of one.
fn package() -> Project {
    let project = Project::new(FILL);
    project.manifest(&format!("tilewright-dsl.path = {DSL:?}"));
    project.lock();
    let child = project.child();
    let (program, arguments) = (child.get_program(), child.get_args().collect::<Vec<_>>());
    let run = format!("Command::new({program:?}).args({arguments:?}).env({CHILD:?}, {:?}).status()", project.path(""));
    project.file("build.rs", &format!("use std::process::Command; fn main() {{ assert!({run}.unwrap().success()) }}"));
    project
}

/// Whether cargo succeeded, and its standard output and error.
fn cargo(project: &Project, arguments: &[&str]) -> (bool, String, String) {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(arguments).args(["--offline", "--color=never", "--target-dir"]);
    cargo.arg(Path::new(env!("CARGO_TARGET_TMPDIR")).join("host")).current_dir(project.path(""));
    let output = cargo.output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    (output.status.success(), out, err)
}

/// The errors that an editor gets, each as `file:line:column message`.
fn errors(project: &Project) -> Vec<String> {
    let (succeeded, out, err) = cargo(project, &["check", "--message-format=json"]);
    let events = out.lines().map(|line| jzon::parse(line).unwrap());
    let errors = events.filter(|event| event["reason"] == "compiler-message" && event["message"]["level"] == "error");
    let describe = |event: jzon::JsonValue| {
        let span = event["message"]["spans"].members().find(|span| span["is_primary"] == true).unwrap();
        format!("{}:{}:{} {}", span["file_name"], span["line_start"], span["column_start"], event["message"]["message"])
    };
    let errors: Vec<_> = errors.map(describe).collect();
    assert_eq!(succeeded, errors.is_empty(), "{err}");
    errors
}

#[test]
fn each_mistake_is_one_compiler_message_at_its_line_until_it_is_mended() {
    let project = package();
    assert!(errors(&project).is_empty());
    let without_std = FILL.replace("12345", "std::process::id()");
    for (kernels, expected) in [
        (FILL.replace("12345", "1.5").as_str(), "my kernels.rs:5:54 mismatched types"),
        (&without_std, "my kernels.rs:5:54 cannot find module or crate `std`"),
        (include_str!("misuse/shared_memory_is_constant.rs"), "my kernels.rs:5:12 the shared memory of `hoard`"),
        (include_str!("misuse/row_major_b_comes_in_64s.rs"), "my kernels.rs:11:17 evaluation panicked"),
    ] {
        project.write(kernels);
        let errors = errors(&project);
        assert!(matches!(&errors[..], [error] if error.starts_with(expected)), "{errors:?}");
    }
    project.write(FILL);
    assert!(errors(&project).is_empty());
}

#[test]
fn a_plain_build_fails_with_one_message_for_each_mistake() {
    let project = package();
    for (right, wrong) in [("12345", "1.5"), ("12345);", "12345)")] {
        project.write(&FILL.replace(right, wrong));
        let (succeeded, _, printed) = cargo(&project, &["build"]);
        assert!(!succeeded && printed.matches("--> my kernels.rs:5:").count() == 1, "{printed}");
        assert!(!printed.contains("build script") && !printed.contains("custom build"), "{printed}");
    }

    // The host expands no macro here, so nothing prints the error.
    project.write("#[cfg(target_arch = \"nvptx64\")] const WRONG: u32 = 1.5;");
    let (succeeded, _, printed) = cargo(&project, &["build"]);
    assert!(!succeeded && printed.contains("GPU-kernels-have-errors"), "{printed}");
}
