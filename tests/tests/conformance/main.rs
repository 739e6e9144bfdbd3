//! The simulator against a Hopper GPU, instruction by instruction.
//!
//! Generated PTX runs on both, and every form whose bits differ is listed with its first differing operands. Without
//! a GPU the PTX still has to run on the simulator, and to assemble if there is a ptxas.

mod batch;
mod copies;
mod forms;
mod hardware;
mod scalar;
mod tensor_cores;
mod values;

use std::io::Write;

use tilewright_skip::{Need, skip};

use self::hardware::Hardware;

/// Written directly, because the test harness hides what a passing test prints.
fn tell(line: &str) {
    writeln!(std::io::stderr().lock(), "{line}").unwrap();
}

/// One test, since a kernel that faults ends every later use of the GPU by the process.
#[test]
fn every_form_gives_the_bits_of_the_gpu() {
    let hardware = Hardware::open().or_else(|| skip(Need::Hopper));
    let mut differing = 0;
    for batch in [scalar::batch(), tensor_cores::batch(), copies::batch()] {
        let simulated = batch.simulate();
        let Some(hardware) = &hardware else {
            batch.assemble();
            continue;
        };
        let mut differences = 0;
        for ((case, simulated), real) in batch.cases.iter().zip(simulated).zip(hardware.run(&batch)) {
            for difference in (case.compare)(&batch.input, &simulated, &real) {
                tell(&format!("DIFFERS: {difference}"));
                differences += 1;
            }
        }
        tell(&format!("{}: {differences} of {} forms differ", batch.name, batch.forms));
        differing += differences;
    }
    assert_eq!(differing, 0, "the forms that differ are listed above");
}
