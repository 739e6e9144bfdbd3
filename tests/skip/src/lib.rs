//! The one way for a test to say that it lacks something, and so cannot run.
//!
//! `TILEWRIGHT_NO_SKIP=all` turns every skip into a failure. A list, such as `gpu,ptxas`, does so for those needs only.

use std::io::Write;
use std::path::PathBuf;
use std::{env, thread};

/// What a test may lack.
#[derive(Clone, Copy)]
pub enum Need {
    /// Any GPU.
    Gpu,
    /// An H100 or an H200.
    Hopper,
    /// The cuDNN library.
    Cudnn,
    /// NVIDIA's assembler.
    Ptxas,
    /// The Rust compiler.
    Rustc,
    /// Recorded launches and published configs.
    Data,
}

/// Each need's name in the variable, and how to meet it. Python's tests have one more, `packages`.
const NEEDS: [(&str, &str); 6] = [
    ("gpu", "a GPU"),
    ("hopper", "a Hopper GPU"),
    ("cudnn", "cuDNN"),
    ("ptxas", "ptxas, on PATH or in TILEWRIGHT_PTXAS"),
    ("rustc", "rustc"),
    ("data", "TILEWRIGHT_TEST_DATA, the folder that holds `configs` and `launches`"),
];

fn is_forbidden(need: Need, list: &str) -> bool {
    let is_known = |name| ["all", "packages"].contains(&name) || NEEDS.iter().any(|need| need.0 == name);
    let names: Vec<_> = list.split_terminator(',').collect();
    assert!(
        names.iter().copied().all(is_known),
        "TILEWRIGHT_NO_SKIP is `{list}`, and must be `all` or a list of needs"
    );
    names.contains(&"all") || names.contains(&NEEDS[need as usize].0)
}

/// Says that the running test is skipped, or panics if it may not be. Returns `None`, to stand for what is lacking.
#[track_caller]
pub fn skip<T>(need: Need) -> Option<T> {
    let (test, remedy) = (thread::current().name().unwrap_or("a test").to_owned(), NEEDS[need as usize].1);
    let list = env::var("TILEWRIGHT_NO_SKIP").unwrap_or_default();
    assert!(!is_forbidden(need, &list), "{test} needs {remedy}, and TILEWRIGHT_NO_SKIP forbids skipping it");
    // The test harness would hide `eprintln!`.
    writeln!(std::io::stderr(), "\nSKIPPED: {test} needs {remedy}").expect("standard error is open");
    None
}

/// Whether the test must return, as it lacks what it needs. If so, it is [skipped](skip).
#[track_caller]
pub fn skip_if(is_lacking: bool, need: Need) -> bool {
    is_lacking && skip::<()>(need).is_none()
}

/// The folder of test data, or else a [`skip`].
#[track_caller]
pub fn test_data() -> Option<PathBuf> {
    env::var_os("TILEWRIGHT_TEST_DATA").map(PathBuf::from).or_else(|| skip(Need::Data))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variable_forbids_every_skip_or_those_that_it_lists() {
        let forbidden = |list| [Need::Gpu, Need::Data].map(|need| is_forbidden(need, list));
        assert_eq!(["", "all", "ptxas,data"].map(forbidden), [[false; 2], [true; 2], [false, true]]);
        assert!(std::panic::catch_unwind(|| forbidden("gpus")).is_err());
    }
}
