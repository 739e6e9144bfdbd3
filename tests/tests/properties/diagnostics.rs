//! What a kernel prints, and what is reported when it panics.

use std::process::Command;

use tilewright::{Device, DeviceName, Error, FindingKind, Grid, Result};
use tilewright_tests::diagnostics::{fail, show};

const IS_CHILD: &str = "TILEWRIGHT_TEST_PRINTS";

/// The driver writes to the process's standard output, so the test runs itself again and reads that.
#[test]
fn printed_lines_reach_standard_output() -> Result<()> {
    if std::env::var_os(IS_CHILD).is_some() {
        let device = Device::best()?;
        let x = device.upload(&[0.5f32, -1.257], [2])?;
        device.kernel::<show>()?.launch(Grid::new([1], [2]), (&x,))?;
        return device.synchronize();
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    let output =
        child.args(["printed_lines_reach_standard_output", "--nocapture"]).env(IS_CHILD, "1").output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    for line in ["x[0] = 0.50, 100%s\n", "x[1] = -1.26, 100%s\n", &format!("{:é>300}\n", 2)] {
        assert_eq!(stdout.matches(line).count(), 1, "{stdout}{stderr}");
    }
    Ok(())
}

/// On the simulator alone: a panic on a GPU ends every later use of it by the process.
#[test]
fn a_panic_reports_its_message_and_line() -> Result<()> {
    let device = DeviceName::Simulator.open()?;
    let x = device.upload(&[0.0f32, 0.0, -1.0], [3])?;
    for (how, message, code) in [
        (0u32, "how is 0", "assert!(how != 0"),
        (1, "gave up", "panic!("),
        (2, "assertion failed: x[how as usize] >= 0.0", "assert!(x["),
        (7, "index out of bounds: the len is 3 but the index is 7", "assert!(x["),
    ] {
        let outcome = device.kernel::<fail>()?.launch(Grid::new([1], [1]), (how, &x));
        let Err(Error::Fault { finding, .. }) = outcome else { panic!("{outcome:?}") };
        let line = include_str!("../../src/diagnostics.rs").lines().position(|line| line.contains(code)).unwrap() + 1;
        let location = finding.location().unwrap();
        assert_eq!((finding.kind(), finding.message(), location.line as usize), (FindingKind::Panic, message, line));
        assert!(location.file.ends_with("diagnostics.rs"), "{finding}");
    }
    Ok(())
}
