//! Has the host's compiler report the errors in device code.
//!
//! Cargo shows a build script's output only as text, but passes each JSON line of a compiler's to editors. So the build
//! script succeeds, and leaves its errors in a file. The first macro of the DSL that the host's compiler expands prints
//! that file and stops the compiler, which would otherwise report a type error a second time.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{env, fs};

use crate::error::{Doing, Error, Result};
use crate::package;

/// A library that does not exist. It fails the build of a package in which the host expands no macro of the DSL.
const MISSING_LIBRARY: &str = "GPU-kernels-have-errors-which-cargo-build-vv-shows";

/// The errors of all of this build script's builders. Two builders may share a file, and so an error.
static ERRORS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Passes `failure` on to the host's compiler, or returns it if it is not about source that this compiler reads.
pub(crate) fn to_host(failure: Error, folder: &Path, root: &Path, out_dir: &Path) -> Result<()> {
    let package = env::var_os("CARGO_MANIFEST_DIR").map(PathBuf::from).unwrap_or_default();
    let real = |path: &Path| fs::canonicalize(path).ok();
    let is_in_package = real(&folder.join(root)).and_then(|root| package::folder_of(&root)) == real(&package);
    // Cargo sets this variable only if the package depends on the DSL.
    let has_macros = env::var_os("DEP_TILEWRIGHT_DSL_SOURCE").is_some();
    if !is_in_package || !has_macros || failure.messages().iter().all(|message| message.location().is_none()) {
        return Err(failure);
    }
    // Cargo runs the host's compiler in the workspace's root.
    let workspace = package::workspace_of(&env::var("CARGO_PKG_NAME").unwrap_or_default(), &package);
    let folder: PathBuf = package.join(folder).components().collect();
    let folder = folder.strip_prefix(&workspace).unwrap_or(&folder);

    let mut errors = ERRORS.lock().expect("nothing panics under this lock");
    if errors.is_empty() {
        println!("cargo::rustc-link-lib=static={MISSING_LIBRARY}");
    }
    for line in failure.messages().iter().map(|message| message.clone().for_host(folder) + "\n") {
        if !errors.contains(&line) {
            errors.push(line);
        }
    }
    let file = out_dir.join("tilewright-errors.json");
    fs::write(&file, errors.concat()).doing("write", &file)?;
    println!("cargo::rustc-env=TILEWRIGHT_ERRORS={}", file.display());
    // A failed build does not know all its inputs. Cargo runs a script every time if it watches a missing file.
    println!("cargo::rerun-if-changed={}", out_dir.join("tilewright-missing").display());
    eprintln!("{failure}");
    Ok(())
}
