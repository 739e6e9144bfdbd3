//! Writes each kernel and its descriptor to `OUT_DIR`, from where the DSL's macros include them in the host's build.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Mutex;

use crate::error::{Doing, Error, Result};
use crate::kernel::Kernel;
use crate::prebuilt::Built;

/// Where each kernel of this build script was declared. All kernels of a package share one namespace.
static EMBEDDED: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

pub(crate) fn write(built: &Built, out_dir: &Path) -> Result<()> {
    let folder = out_dir.join("tilewright");
    let mut embedded = EMBEDDED.lock().expect("nothing panics under this lock");
    if embedded.is_empty() && folder.exists() {
        // A kernel that is no longer built must not find its old code.
        fs::remove_dir_all(&folder).doing("clear", &folder)?;
    }
    fs::create_dir_all(&folder).doing("create", &folder)?;
    println!("cargo::rustc-env=TILEWRIGHT_COMPILED={}", folder.display());

    // A build script's own `cargo::rustc-cfg` reaches only the host.
    let guard = |condition| {
        let message = format!(
            "`cfg({condition})` is on for the host and off for the device: set it in build.rs with `Builder::cfg`"
        );
        format!("::core::assert!(!::core::cfg!({condition}), {message:?});")
    };
    let guards: String = built.unset.iter().map(guard).collect();

    for (kernel, compressed) in built.kernels.iter().zip(&built.code) {
        let Kernel { name, declared_at, arch, threads, cluster_blocks, shared_bytes, accumulators, ptx } = kernel;
        if let Some(first) = embedded.insert(name.clone(), declared_at.clone()) {
            return Err(Error::new(format!("`{name}` is declared at {first} and at {declared_at}: rename one")));
        }
        // Programmatic dependent launch (PDL) is safe only if every thread waits for the previous kernel. The DSL's PDL
        // call, which emits this pair, promises that. A lone `griddepcontrol.wait` may stand anywhere.
        let uses_pdl = arch.has_tma() && ptx.contains("griddepcontrol.wait; griddepcontrol.launch_dependents;");
        let code = folder.join(format!("{name}.ptx.z"));
        let descriptor = format!(
            "{{ #[allow(unexpected_cfgs)] const _: () = {{ {guards} }}; ::tilewright_dsl::descriptor::Compiled::new(({name:?}, {declared_at:?}), \
             ::tilewright_dsl::descriptor::Arch::{arch:?}, ({threads:?}, {cluster_blocks}, {shared_bytes}), \
             {uses_pdl}, include_bytes!({code:?})).with_accumulators({accumulators})\
             .built_in(env!(\"CARGO_MANIFEST_DIR\")) }}"
        );
        fs::write(&code, compressed).doing("write", &code)?;
        fs::write(folder.join(format!("{name}.rs")), descriptor).doing("write to", &folder)?;
    }
    Ok(())
}
