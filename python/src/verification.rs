//! The verification of the native kernels, for `tilewright.verify`.

use std::process::Command;
use std::time::Duration;

use pyo3::prelude::*;
use tilewright::DeviceName;
use tilewright::testing::verification;
use tilewright_pytorch::bridge::failure::{Failure, Result};

/// Whether every variant is right, and the report. `child`, followed by a variant's name, must print [`verify_variant`]'s line.
#[pyfunction]
pub fn verify(py: Python<'_>, device: Option<&str>, limit: Duration, child: Vec<String>) -> Result<(bool, String)> {
    let name = device.map_or_else(DeviceName::from_env, str::parse)?;
    let (program, arguments) = child.split_first().ok_or_else(|| Failure::value("`child` is empty".to_owned()))?;
    let command = |variant: &str| {
        let mut command = Command::new(program);
        command.args(arguments).arg(variant);
        command
    };
    let go_on = |_| Python::attach(|py| py.check_signals()).map_err(Failure::from);
    let report = py.detach(|| verification::run(name, limit, command, go_on))?;
    Ok((report.passed(), report.to_string()))
}

#[pyfunction]
pub fn verify_variant(name: &str) -> Result<String> {
    Ok(verification::check(name)?)
}
